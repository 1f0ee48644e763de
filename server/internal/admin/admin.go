// Package admin is the admin API. It checks requests and shapes answers; the deciding is done elsewhere.
package admin

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/budget"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/lockstep-fleet/lockstep/internal/version"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/culprit"
	"github.com/lockstep-fleet/lockstep/server/internal/identity"
	"github.com/lockstep-fleet/lockstep/server/internal/ignition"
	"github.com/lockstep-fleet/lockstep/server/internal/revise"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/server/internal/timeline"
	"github.com/lockstep-fleet/lockstep/store"
)

const (
	// watchPace is the least time between two looks of one watcher at the fleet.
	watchPace = 50 * time.Millisecond
	// watchRefresh is the most. It renews the durations in messages, and notices that etcd is lost.
	watchRefresh = 10 * time.Second
	maxLabels    = 256
)

// Service is the admin service.
type Service struct {
	pb.UnimplementedAdminServiceServer
	state    *state.State
	store    *store.Store
	reviser  *revise.Reviser
	culprits *culprit.Finder
	// firstBoot is nil if this server does not serve it.
	firstBoot *ignition.Endpoint
	metrics   prometheus.Gatherer
	budget    budget.Budget
	timeline  *timeline.Index
	indexTime time.Duration
	// Nodes and audit records share listTurn. Events have their own, because their first page may take seconds.
	eventTurn, listTurn *pageTurn
}

// New returns the admin service.
func New(st *state.State, s *store.Store, reviser *revise.Reviser, firstBoot *ignition.Endpoint, metrics prometheus.Gatherer) *Service {
	return &Service{
		state: st, store: s, reviser: reviser, culprits: culprit.NewFinder(st), firstBoot: firstBoot, metrics: metrics,
		timeline: timeline.NewIndex(st), indexTime: indexTime, eventTurn: newPageTurn(), listTurn: newPageTurn(),
	}
}

// GetVersion implements pb.AdminServiceServer.
func (*Service) GetVersion(context.Context, *pb.GetVersionRequest) (*pb.GetVersionResponse, error) {
	return &pb.GetVersionResponse{Version: version.String(), ProtocolLevel: version.ProtocolLevel}, nil
}

func actor(ctx context.Context) string { return identity.Caller(ctx).Name }

// follow calls look on a current mirror, and again after changes. A slow watcher skips states, and delays no one else.
func (s *Service) follow(ctx context.Context, look func(refresh bool) error) error {
	ticker := time.NewTicker(watchRefresh)
	defer ticker.Stop()
	for refresh := true; ; {
		if refresh {
			if err := s.state.Sync(ctx); err != nil {
				return err
			}
		}
		changed, start := s.state.Changed(), time.Now()
		if err := look(refresh); err != nil {
			return err
		}
		select {
		case <-time.After(restAfter(time.Since(start))):
		case <-ctx.Done():
		}
		select {
		case <-changed:
			refresh = false
		case <-ticker.C:
			refresh = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// restAfter keeps a watcher to a small share of a core. A look that took very long has mostly waited for the client to read.
func restAfter(look time.Duration) time.Duration {
	return max(watchPace, min(40*look, 500*time.Millisecond), min(2*look, 2*time.Second))
}

func checkLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return status.Errorf(codes.InvalidArgument, "a node has at most %d labels", maxLabels)
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if faults := append(content.IsLabelKey(key), content.IsLabelValue(labels[key])...); len(faults) > 0 {
			return status.Errorf(codes.InvalidArgument, "label %.300q: %s", key+"="+labels[key], strings.Join(faults, "; "))
		}
	}
	return nil
}
