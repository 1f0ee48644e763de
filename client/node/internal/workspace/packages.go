package workspace

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// lastMirrorRetry is the longest that a blocked node goes by a mirror's last answer.
const lastMirrorRetry = 5 * time.Minute

// fetched is the package manager's last answer.
type fetched struct {
	request     string
	transaction host.Transaction
	err         error
	wait        time.Duration
	retry       time.Time
}

// fetcher returns what gives an attempt its transaction. Once the node has said Fetched, that is the one which it had then,
// whatever the mirrors have since.
func (d *Disk) fetcher(a journal.Attempt, proven *pb.Blob) resource.Resolver {
	return func(ctx context.Context, request host.PackageRequest, tree host.Tree) (host.Transaction, error) {
		if a.Phase == phase.None {
			return d.fetchPatiently(ctx, a, proven, request, tree)
		}
		p, err := d.Stored(ctx, a)
		if err != nil || p.Packages == nil {
			return host.Transaction{}, err
		}
		return p.Packages.Transaction, nil
	}
}

// fetchPatiently repeats the last answer until it is time to ask again. A blocked node tries every few seconds, which is too often
// for a mirror that a whole fleet asks.
func (d *Disk) fetchPatiently(ctx context.Context, a journal.Attempt, proven *pb.Blob, request host.PackageRequest, tree host.Tree) (host.Transaction, error) {
	encoded, err := json.Marshal(request)
	last, began := d.fetched, time.Now()
	if key := a.ID + proven.GetDigest() + string(encoded); err != nil || last.request != key {
		last = fetched{request: key}
	}
	if began.Before(last.retry) {
		return last.transaction, last.err
	}
	if request.Proven, err = d.provenVersions(ctx, proven); err != nil {
		return host.Transaction{}, err
	}
	last.transaction, last.err = d.Machine.Packages.Fetch(ctx, request, tree)
	if ctx.Err() == nil {
		last.wait = min(max(2*last.wait, firstRemoteRetry, 2*time.Since(began)), lastMirrorRetry)
		last.retry = time.Now().Add(last.wait + rand.N(last.wait/2))
		d.fetched = last
	}
	return last.transaction, last.err
}

func (d *Disk) provenVersions(ctx context.Context, ref *pb.Blob) (map[string]string, error) {
	if ref == nil {
		return nil, nil
	}
	var data bytes.Buffer
	proven := &pb.ProvenVersions{}
	err := d.Fetch(ctx, ref, &data)
	if err == nil {
		err = proto.Unmarshal(data.Bytes(), proven)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the versions that other nodes were granted: %w", err)
	}
	return proven.GetVersions(), nil
}

// sweepArchives deletes those that neither an undo nor a config that lets a package come back could need.
func (d *Disk) sweepArchives(ctx context.Context, s journal.State) {
	ledger, err := d.Ledger(ctx, s)
	if err != nil || d.Machine.Packages == nil {
		return // It is not known what is needed.
	}
	transactions, releases := ledger.Archives()
	if err := d.Machine.Packages.Keep(ctx, transactions, releases); err != nil && ctx.Err() == nil {
		d.Log.Warn("cannot delete old archives of packages", "error", err)
	}
}
