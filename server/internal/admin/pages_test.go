package admin_test

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, dir string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	ready, ended := make(chan struct{}), make(chan error, 1)
	cfg := server.Config{DataDir: dir, Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler), Ready: func(server.Addresses) { close(ready) }}
	var running sync.WaitGroup
	running.Go(func() { ended <- server.Run(ctx, cfg) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	select {
	case <-ready:
	case err := <-ended:
		t.Fatal(err)
	}
	return stop
}

// fleetOf starts a server with so many nodes, whose records a function writes. Every other node is a master.
func fleetOf(t *testing.T, nodes int, write func(tx *state.Tx, n *record.Node, pool string)) client.Config {
	t.Parallel()
	dir := t.TempDir()
	serve(t, dir)()
	func() {
		ctx, cancel := context.WithCancel(t.Context())
		s, err := store.Open(ctx, store.Config{Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "seal.key"), Format: state.Format})
		must(t, err)
		st := state.New(s)
		var mirror sync.WaitGroup
		mirror.Go(func() { st.Mirror(ctx) })
		defer func() { cancel(); mirror.Wait(); s.Close() }()
		must(t, st.Sync(ctx))
		for i := range nodes {
			must(t, st.Update(ctx, func(_ *fleet.Fleet, tx *state.Tx) error {
				pool := []string{fleet.Worker, fleet.Master}[i%2]
				n := tx.NewNode(fmt.Sprintf("%s-%02d", pool, i), map[string]string{"node-role.kubernetes.io/" + pool: ""}, nil)
				write(tx, n, pool)
				if n.GetLoggedAttempts() == 0 { // Storing a log writes the record.
					tx.PutNode(n)
				}
				return nil
			}))
		}
	}()
	serve(t, dir)
	cfg, err := client.LoadConfig(filepath.Join(dir, "admin.yaml"))
	must(t, err)
	return cfg
}

func connect(t *testing.T, cfg client.Config) *client.Client {
	c, err := client.Connect(cfg)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// failTwice gives a node two attempts that failed, and an audit record for each.
func failTwice(tx *state.Tx, n *record.Node, pool string) {
	for number := range int64(2) {
		if n.GetAttempt() != nil {
			tx.Archive(n, n.GetAttempt())
		}
		n.Attempt = &record.Attempt{Id: fmt.Sprint(n.GetName(), "-", number), Pool: pool}
		for _, p := range []pb.Phase{phase.Fetched, phase.Failed, phase.RolledBack} {
			tx.Record(n.GetAttempt(), p, "a hook's words")
		}
		tx.Audit("admin", "touch "+n.GetName(), pool)
	}
}

func all[T proto.Message](t *testing.T, items iter.Seq2[T, error]) (got []T) {
	t.Helper()
	for item, err := range items {
		must(t, err)
		got = append(got, item)
	}
	return got
}

func same[T proto.Message](t *testing.T, what string, got, want []T) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b T) bool { return proto.Equal(a, b) }) {
		t.Errorf("%s: got %d items, want %d:\n%.3000v\n%.3000v", what, len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

func refused(t *testing.T, err error, code codes.Code, says string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want %s and %q", err, code, says)
	}
}

func namesOf(nodes []*pb.Node) (names []string) {
	for _, n := range nodes {
		names = append(names, n.GetName())
	}
	return names
}

func TestPagesOfAnySizeAddUpToWhatEachUserSeesInOneAnswer(t *testing.T) {
	cfg, ctx := fleetOf(t, 10, failTwice), t.Context()
	admin := connect(t, cfg)
	user, err := admin.Admin().CreateUser(ctx, &pb.CreateUserRequest{Name: "team", Role: pb.Role_ROLE_VIEWER, Pools: []string{fleet.Worker}})
	must(t, err)
	cfg.Certificate, cfg.Key = user.GetCertificate(), user.GetKey()
	confined := connect(t, cfg)

	for c, count := range map[*client.Client]int{admin: 10, confined: 5} {
		nodes, err := c.Admin().ListNodes(ctx, &pb.ListNodesRequest{})
		must(t, err)
		events, err := c.Admin().ListEvents(ctx, &pb.ListEventsRequest{})
		must(t, err)
		audit, err := c.Admin().ListAuditRecords(ctx, &pb.ListAuditRecordsRequest{})
		must(t, err)
		if len(nodes.GetNodes()) != count || len(events.GetEvents()) != 6*count || len(audit.GetRecords()) < 2*count {
			t.Fatalf("for %d nodes, got %v, %v and %v", count, nodes, events, audit)
		}
		if seen := fmt.Sprint(nodes, events, audit); c == confined && (strings.Contains(seen, "master-") || strings.Contains(seen, "a hook's")) {
			t.Errorf("a viewer of one pool sees %s", seen)
		}
		for _, size := range []int32{1, 4, 5, 1 << 30} {
			if diff := cmp.Diff(namesOf(nodes.GetNodes()), namesOf(all(t, c.AllNodes(ctx, &pb.ListNodesRequest{PageSize: size})))); diff != "" {
				t.Errorf("nodes in pages of %d: %s", size, diff)
			}
			same(t, "events", all(t, c.AllEvents(ctx, &pb.ListEventsRequest{PageSize: size})), events.GetEvents())
			same(t, "audit", all(t, c.AllAuditRecords(ctx, &pb.ListAuditRecordsRequest{PageSize: size})), audit.GetRecords())
		}
		for latest, omitted := range map[int]bool{1: true, 7: true, 6 * count: false, 1000: false} {
			req := &pb.ListEventsRequest{Latest: int32(latest), PageSize: 3}
			same(t, "the latest", all(t, c.AllEvents(ctx, req)), events.GetEvents()[max(6*count-latest, 0):])
			if first, err := c.Admin().ListEvents(ctx, req); err != nil || first.GetOlderOmitted() != omitted {
				t.Errorf("the latest %d: got %v and %v", latest, first, err)
			}
		}
	}

	first, err := admin.Admin().ListNodes(ctx, &pb.ListNodesRequest{PageSize: 1})
	must(t, err)
	if len(first.GetNodes()) != 1 {
		t.Errorf("a page of 1 has %d nodes", len(first.GetNodes()))
	}
	rest := namesOf(all(t, confined.AllNodes(ctx, &pb.ListNodesRequest{PageToken: first.GetNextPageToken()})))
	if len(rest) != 5 || strings.Contains(fmt.Sprint(rest), "master") {
		t.Errorf("with an admin's token, a user of one pool gets %v", rest)
	}
}

func TestOnlyTheLatestFailuresOfAllPagesHaveTheirLogs(t *testing.T) {
	c := connect(t, fleetOf(t, 25, func(tx *state.Tx, n *record.Node, pool string) {
		failTwice(tx, n, pool)
		tx.PutFailureLog(n, &pb.FailureLog{Attempt: n.GetAttempt().GetId(), Log: &pb.UnitLog{Unit: n.GetName()}})
	}))
	var logged []string
	for _, e := range all(t, c.AllEvents(t.Context(), &pb.ListEventsRequest{PageSize: 7})) {
		if e.GetUnitLog() != nil {
			logged = append(logged, e.GetUnitLog().GetUnit())
		}
	}
	if len(logged) != 20 || logged[0] != "master-05" || logged[19] != "worker-24" {
		t.Errorf("got the logs of %v, want those of the last 20 nodes", logged)
	}
}

func TestATokenIsGoodOnlyForItsOwnList(t *testing.T) {
	api, ctx := connect(t, fleetOf(t, 4, failTwice)).Admin(), t.Context()
	events, err := api.ListEvents(ctx, &pb.ListEventsRequest{PageSize: 1})
	must(t, err)
	nodes, err := api.ListNodes(ctx, &pb.ListNodesRequest{PageSize: 1})
	must(t, err)
	token := events.GetNextPageToken()
	for _, req := range []*pb.ListEventsRequest{
		{PageToken: "page 2"}, {PageToken: "AAAA"}, {PageToken: token[:len(token)-4]}, {PageToken: nodes.GetNextPageToken()},
		{PageToken: token, Pool: fleet.Worker}, {PageToken: token, Node: "worker-00"}, {PageToken: token, Latest: 3},
		{PageToken: token, StartTime: timestamppb.Now()},
	} {
		_, err := api.ListEvents(ctx, req)
		refused(t, err, codes.InvalidArgument, "leave the token out to start again")
	}
	_, err = api.ListNodes(ctx, &pb.ListNodesRequest{PageToken: nodes.GetNextPageToken(), Pool: fleet.Worker})
	refused(t, err, codes.InvalidArgument, "page_token")
	_, err = api.ListAuditRecords(ctx, &pb.ListAuditRecordsRequest{PageToken: nodes.GetNextPageToken()})
	refused(t, err, codes.InvalidArgument, "page_token")
	_, err = api.ListNodes(ctx, &pb.ListNodesRequest{PageSize: -1})
	refused(t, err, codes.InvalidArgument, "page_size")
	_, err = api.ListEvents(ctx, &pb.ListEventsRequest{Latest: 100_001})
	refused(t, err, codes.InvalidArgument, "latest is from 0 to 100000")
	if rest, err := api.ListEvents(ctx, &pb.ListEventsRequest{PageToken: token}); err != nil || len(rest.GetEvents()) != 4*6-1 {
		t.Errorf("with another page size, got %d events and %v", len(rest.GetEvents()), err)
	}
}

func TestAListOfEventsEndsWhereItDidAtItsFirstPage(t *testing.T) {
	c, ctx := connect(t, fleetOf(t, 2, func(tx *state.Tx, n *record.Node, pool string) {
		n.Slot, n.Attempt = &record.Slot{Pool: pool}, &record.Attempt{Id: "a", Pool: pool}
		tx.Record(n.GetAttempt(), phase.Fetched, "")
		tx.Record(n.GetAttempt(), phase.Granted, "")
	})), t.Context()
	count := 0
	for _, err := range c.AllEvents(ctx, &pb.ListEventsRequest{PageSize: 1}) {
		must(t, err)
		if count++; count == 1 {
			_, err = c.Admin().ReleaseNode(ctx, &pb.ReleaseNodeRequest{Name: "worker-00", Force: true})
			must(t, err)
		}
	}
	if later := len(all(t, c.AllEvents(ctx, nil))); count != 4 || later != 5 {
		t.Errorf("got %d events and then %d, want 4 and 5", count, later)
	}
}

func TestAListThatIsTooLongForOneAnswerIsRefusedAndComesInPages(t *testing.T) {
	for name, size := range map[string]struct{ nodes, events, message int }{"many": {11, 5000, 0}, "large": {44, 100, 4000}} {
		t.Run(name, func(t *testing.T) {
			c, ctx := connect(t, fleetOf(t, size.nodes, func(tx *state.Tx, n *record.Node, pool string) {
				a := &record.Attempt{Pool: pool}
				for range size.events {
					tx.Record(a, phase.Staged, strings.Repeat("x", size.message))
				}
				tx.Archive(n, a)
			})), t.Context()
			_, err := c.Admin().ListEvents(ctx, &pb.ListEventsRequest{})
			refused(t, err, codes.ResourceExhausted, "upgrade the lockstep command or the SDK")
			stream, err := c.Admin().WatchEvents(ctx, &pb.WatchEventsRequest{})
			must(t, err)
			_, err = stream.Recv()
			refused(t, err, codes.ResourceExhausted, "set page_size")

			const defaultOfClients = 4 << 20
			_, err = c.Admin().ListEvents(ctx, &pb.ListEventsRequest{PageSize: 1 << 30}, grpc.MaxCallRecvMsgSize(defaultOfClients))
			must(t, err)
			events, err := c.Events(ctx, nil)
			if must(t, err); len(events) != size.nodes*size.events {
				t.Errorf("got %d events", len(events))
			}
			for _, req := range []*pb.WatchEventsRequest{nil, {PageSize: 3000}} {
				var soFar []*pb.Event
				responses := 0
				for resp, err := range c.WatchEvents(ctx, req) {
					must(t, err)
					responses++
					if soFar = append(soFar, resp.GetEvents()...); !resp.GetMore() {
						break
					}
				}
				if same(t, "a watch's events so far", soFar, events); (responses == 1) != (req == nil) {
					t.Errorf("the watch %v had %d responses", req, responses)
				}
			}
		})
	}
}

func TestAnAuditTrailLongerThanOneReadFromTheStoreIsWhole(t *testing.T) {
	c := connect(t, fleetOf(t, 30, func(tx *state.Tx, n *record.Node, _ string) {
		for i := range 70 {
			tx.Audit([]string{"ann", "bob"}[i%2], fmt.Sprint(n.GetName(), " ", i))
		}
	}))
	actions := map[string]int{}
	for _, r := range all(t, c.AllAuditRecords(t.Context(), &pb.ListAuditRecordsRequest{Actor: "ann", PageSize: 600})) {
		if actions[r.GetAction()]++; actions[r.GetAction()] > 1 || r.GetActor() != "ann" {
			t.Errorf("got %v again, or for the wrong actor", r)
		}
	}
	if len(actions) != 30*35 {
		t.Errorf("got %d records", len(actions))
	}
}
