package command

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/watch"
	"github.com/lockstep-fleet/lockstep/internal/paging"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) get() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get",
		Short: "List or describe pools, nodes, configs, rendered configs, events or packages",
		Long: `List objects, or with a name describe one. The singular forms work too, as do mcp for pools and
mc for configs. -o name prints bare names, one a line.

--watch keeps running, also through a restart of the server. It prints the rows that change, or
one JSON or YAML document for each response.`,
		Example: `  lockstep get nodes --pool worker
  lockstep get configs 50-chrony
  lockstep get events --watch
  lockstep get pools -o json`,
	}
	q := &query{}
	cmd.PersistentFlags().BoolVarP(&q.watch, "watch", "w", false, "keep running, and print what changes")
	cmd.AddCommand(a.getPools(q), a.getNodes(q), a.getConfigs(q), a.offerFile(a.getRendered(q), q), a.getEvents(q),
		a.getPackages(q))
	return cmd
}

func (a *app) getPools(q *query) *cobra.Command {
	return listing[*pb.ListPoolsResponse, *pb.WatchPoolsResponse]{
		list: func(ctx context.Context, f *fleet) (*pb.ListPoolsResponse, error) {
			return f.Admin().ListPools(ctx, &pb.ListPoolsRequest{Name: q.name})
		},
		table: func(r *pb.ListPoolsResponse) show.Table { return show.Pools(r.GetPools(), q.output == formatWide) },
		describe: func(r *pb.ListPoolsResponse) {
			for _, p := range r.GetPools() {
				show.Pool(a.stdout, p, time.Now())
			}
		},
		empty: func() string { return noPools },
		watch: func(ctx context.Context, f *fleet) iter.Seq2[*pb.WatchPoolsResponse, error] {
			return f.WatchPools(ctx, &pb.WatchPoolsRequest{Name: q.name})
		},
		changes: func(r *pb.WatchPoolsResponse) show.Table { return show.Pools(r.GetPools(), q.output == formatWide) },
	}.finish(a, &cobra.Command{
		Use:     "pools [NAME]",
		Aliases: []string{"pool", "mcp"},
		Short:   "List pools, or describe one",
		Long: `List pools. With a name, show that pool's selectors, policy, steps, slots and conditions.

HELD counts the held nodes, and STEP is the step that the rollout is at. During a rolling
reboot, REBOOT is all or if-required. During a patch, PATCH is all, security, the named
packages, or undo.` + poolFieldsHelp,
		Example: `  lockstep get pools -o wide
  lockstep get pools worker`,
	}, q, poolNames, formatWide)
}

func (a *app) getNodes(q *query) *cobra.Command {
	table := func(nodes []*pb.Node) show.Table { return show.Nodes(nodes, q.output == formatWide, time.Now()) }
	known := map[string]bool{}
	var chosen selector
	empty := func() string {
		switch {
		case chosen.text != "":
			return "No node matches " + chosen.text + ". `lockstep get nodes -o wide` shows their facts and labels."
		case q.name != "":
			return "There is no such node yet."
		case q.pool != "":
			return "Pool " + q.pool + " has no nodes. `lockstep get pools " + q.pool + "` shows the labels that it selects."
		}
		return "There are no nodes. " + joining
	}
	cmd := listing[*pb.ListNodesResponse, *pb.WatchNodesResponse]{
		long: func(ctx context.Context, f *fleet) error {
			return longList[*pb.ListNodesResponse, *pb.Node]{
				fetch: func(ctx context.Context, token string) (*pb.ListNodesResponse, error) {
					return f.Admin().ListNodes(ctx, &pb.ListNodesRequest{Pool: q.pool, PageSize: paging.NodesSize, PageToken: token})
				},
				items: func(r *pb.ListNodesResponse) []*pb.Node { return slices.DeleteFunc(r.GetNodes(), chosen.rejects) },
				key:   "nodes", table: table, empty: empty(),
			}.print(ctx, a, f, q.output)
		},
		list: func(ctx context.Context, f *fleet) (*pb.ListNodesResponse, error) {
			resp, err := f.Admin().ListNodes(ctx, &pb.ListNodesRequest{Name: q.name, Pool: q.pool})
			if err != nil {
				return nil, err
			}
			if len(resp.GetNodes()) == 0 {
				return nil, fmt.Errorf("node %s is not in pool %s; leave out --pool to see it", q.name, q.pool)
			}
			resp.Nodes = slices.DeleteFunc(resp.GetNodes(), chosen.rejects)
			if len(resp.GetNodes()) == 0 {
				return nil, fmt.Errorf("node %s does not match %s; leave out --selector to see it", q.name, chosen.text)
			}
			return resp, nil
		},
		table: func(r *pb.ListNodesResponse) show.Table { return table(r.GetNodes()) },
		describe: func(r *pb.ListNodesResponse) {
			for _, n := range r.GetNodes() {
				show.Node(a.stdout, n, time.Now())
			}
		},
		empty: empty,
		watch: func(ctx context.Context, f *fleet) iter.Seq2[*pb.WatchNodesResponse, error] {
			return f.WatchNodes(ctx, &pb.WatchNodesRequest{Name: q.name, Pool: q.pool})
		},
		news: func(u watch.Update[*pb.WatchNodesResponse]) bool {
			chosen.narrow(u.Response, known)
			trackNodes(known, u)
			return u.First || len(u.Response.GetNodes())+len(u.Response.GetRemoved()) > 0
		},
		changes: func(r *pb.WatchNodesResponse) show.Table { return show.Removed(table(r.GetNodes()), r.GetRemoved()) },
	}.finish(a, &cobra.Command{
		Use:     "nodes [NAME]",
		Aliases: []string{"node"},
		Short:   "List nodes, or describe one",
		Long: `List nodes, or describe one. With a name or -o wide, the output also has the facts that a node
reports of its machine. With the name of a held node, it also has what that node would change on
its disk.

A node's state is the first that applies of Cloned, Failed, Updating, Held, Offline, NoPool,
Blocked, Stuck, Postponed, Unhealthy, Updated and Waiting.

--selector takes terms in Kubernetes' syntax, separated by commas, and all of them must hold. A
key is that of the node's label or, if the node has no such label, of its fact. fact:KEY always
means the fact. In a watch, a node that stops matching is shown as Removed.

  rack=a    os in (debian,ubuntu)           The node has one of those values.
  rack!=a   fact:os notin (debian,ubuntu)   It has another value, or none.
  rack      !rack                           It has the key, or lacks it.
  cpus>8    memory_mib<4096                 It has a whole number above or below that.

JSON and YAML have the list "nodes", and in a watch also "removed". A node has name, pool,
labels, facts, current, target, inputsPending, phase, phaseTime, message, culprit, connected,
notReady, heldBy, unhealthy, twoMachines, rebootPending, patchPending, upgradeCount,
securityUpgradeCount, updaters, drifted, slotPool, cost, problem, failed, failingChecks,
version, bootId, capabilities and joinTime. A held node that is asked for by name also has plan.`,
		Example: `  lockstep get nodes --pool worker --watch
  lockstep get nodes -l 'os=debian,rack in (a,b)' -o wide
  lockstep get nodes web-1`,
	}, q, nodeNames, formatWide)
	a.nameFlag(cmd, &q.pool, "pool", "only nodes of the pool `NAME`", poolNames)
	cmd.Flags().VarP(&chosen, "selector", "l", "only nodes whose labels or facts match, such as rack=a,os=debian")
	noCompletion(cmd, "selector")
	return cmd
}

// trackNodes keeps known up to date, and adds to a reopened watch's response the nodes that went while it was closed.
func trackNodes(known map[string]bool, u watch.Update[*pb.WatchNodesResponse]) {
	r := u.Response
	if u.First {
		for _, n := range r.GetNodes() {
			delete(known, n.GetName())
		}
		r.Removed = slices.Sorted(maps.Keys(known))
	}
	for _, n := range r.GetNodes() {
		known[n.GetName()] = true
	}
	for _, name := range r.GetRemoved() {
		delete(known, name)
	}
}

func (a *app) getConfigs(q *query) *cobra.Command {
	list := func(ctx context.Context, f *fleet) (*pb.ListConfigsResponse, error) {
		contents := q.name != "" && (q.output.structured() || q.output == "" && !q.watch)
		return f.Admin().ListConfigs(ctx, &pb.ListConfigsRequest{Name: q.name, IncludeContents: contents})
	}
	table := func(r *pb.ListConfigsResponse) show.Table { return show.Configs(r.GetConfigs()) }
	return listing[*pb.ListConfigsResponse, *pb.ListConfigsResponse]{
		list: list, table: table, watch: eachRevision(list), changes: noticeDeleted(table),
		describe: func(r *pb.ListConfigsResponse) {
			for _, c := range r.GetConfigs() {
				if show.Config(a.stdout, c); c.GetManifest() == "" {
					a.note("Only editors and admins see a config's contents.")
				}
			}
		},
		empty: func() string { return "There are no configs. Add one with `lockstep apply -f FILE`." },
	}.finish(a, &cobra.Command{
		Use:     "configs [NAME]",
		Aliases: []string{"config", "mc"},
		Short:   "List configs, or show one with its contents",
		Long: `List configs. With a name, show that config's paths, and its manifest with the contents.

JSON and YAML have the list "configs", with name, labels, pools, paths, release, revision, file
and owner. With a name they also have manifest.`,
		Example: `  lockstep get configs
  lockstep get configs 50-chrony -o json | jq -r '.configs[0].manifest'`,
	}, q, configNames)
}

func (a *app) getRendered(q *query) *cobra.Command {
	list := func(ctx context.Context, f *fleet) (*pb.ListRenderedResponse, error) {
		return f.Admin().ListRendered(ctx, &pb.ListRenderedRequest{Name: q.name})
	}
	table := func(r *pb.ListRenderedResponse) show.Table { return show.RenderedConfigs(r.GetRendered()) }
	return listing[*pb.ListRenderedResponse, *pb.ListRenderedResponse]{
		list: list, table: table, watch: eachRevision(list), changes: table,
		describe: func(r *pb.ListRenderedResponse) {
			for _, rendered := range r.GetRendered() {
				show.Rendered(a.stdout, rendered)
			}
		},
		empty: func() string {
			return "There are no rendered configs. Apply a MachineConfigPool with `lockstep apply -f FILE`."
		},
	}.finish(a, &cobra.Command{
		Use:   "rendered [NAME]",
		Short: "List rendered configs, or show where each entry of one came from, or print a file",
		Long: `List rendered configs, each of which is the merge of one pool's configs. With a name, show each
entry, the config that it came from and the configs that it overrides, and then what nodes
download. A pool's name stands for its target.

--file prints one file, unit file or drop-in instead, byte for byte. On a terminal, control
characters are escaped. For a file that is only appended to, it prints what is appended, and
warns. A template is printed unexpanded, with a warning. Remote contents are not on the server,
so for those it names the URL and exits 1. It also exits 1 for a file that is a secret.

Unlike a plan, this command hides no secrets from editors. With a name, JSON and YAML include
password hashes, and the headers and URL queries of remote files. Keep that output out of pull
requests and CI logs.

JSON and YAML have the list "rendered", with name, pool, revision and configs. With a name they
also have origins and spec.`,
		Example: `  lockstep get rendered
  lockstep get rendered worker
  lockstep get rendered worker --file /etc/chrony.conf`,
	}, q, renderedNames)
}

// eachRevision makes a watch out of a list, for what changes only with the revision.
func eachRevision[L any](list func(context.Context, *fleet) (L, error)) func(context.Context, *fleet) iter.Seq2[L, error] {
	return func(ctx context.Context, f *fleet) iter.Seq2[L, error] {
		return func(yield func(L, error) bool) {
			listed := int32(-1)
			for pools, err := range f.WatchPools(ctx, &pb.WatchPoolsRequest{}) {
				if err == nil && pools.GetRevision() == listed {
					continue
				}
				var resp L
				if listed = pools.GetRevision(); err == nil {
					resp, err = list(ctx, f)
				}
				if !yield(resp, err) || err != nil {
					return
				}
			}
		}
	}
}

// noticeDeleted adds a row to each table for the objects that only the one before had.
func noticeDeleted[L any](table func(L) show.Table) func(L) show.Table {
	var before map[string]bool
	return func(resp L) show.Table {
		t, now := table(resp), map[string]bool{}
		for _, row := range t.Rows {
			now[row.Name] = true
			delete(before, row.Name)
		}
		for _, name := range slices.Sorted(maps.Keys(before)) {
			cells := make([]string, len(t.Header))
			cells[0], cells[len(cells)-1] = name, "(deleted)"
			t.Rows = append(t.Rows, show.Row{Name: name, Cells: cells})
		}
		before = now
		return t
	}
}

func (a *app) getEvents(q *query) *cobra.Command {
	var seen watch.Events
	var from since
	empty := func() string {
		if from.start != nil {
			return "No event matches since then. Leave out --since to see earlier ones."
		}
		if q.name != "" || q.pool != "" {
			return "No event matches. `lockstep get nodes` shows the nodes and their pools."
		}
		return "There are no events. They come once a node has joined; `lockstep get nodes` shows which have."
	}
	cmd := listing[*pb.ListEventsResponse, *pb.WatchEventsResponse]{
		long:  func(ctx context.Context, f *fleet) error { return a.printEvents(ctx, f, q, from.start, empty()) },
		empty: empty,
		watch: func(ctx context.Context, f *fleet) iter.Seq2[*pb.WatchEventsResponse, error] {
			return seen.Watch(ctx, f.Client, &pb.WatchEventsRequest{Node: q.name, Pool: q.pool, StartTime: from.start})
		},
		news:    func(u watch.Update[*pb.WatchEventsResponse]) bool { return len(u.Response.GetEvents()) > 0 },
		changes: func(r *pb.WatchEventsResponse) show.Table { return show.Events(r.GetEvents()) },
	}.finish(a, &cobra.Command{
		Use:     "events [NODE]",
		Aliases: []string{"event"},
		Short:   "List the phases that nodes went through, oldest first",
		Long: `List one event for each phase that a node went through, oldest first. REVISION is the revision
that brought the target, or its node_values. -o name prints the events' nodes.

A long list is printed as it arrives, so a column may widen on the way. If the list breaks off,
the command says why and exits 1.

Done and Failed list the packages that changed, or were to change. They list all of them if you
name a node, and otherwise the first 20.

JSON and YAML have the list "events", with node, phase, config, revision, time, message, pool,
attempt, reason, patch, packages (name, before, after, fixed) and omittedPackages.` + sinceHelp,
		Example: `  lockstep get events web-1
  lockstep get events --pool worker --since 1h --watch`,
	}, q, nodeNames)
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if node := optional(args); node != "" && q.name != "" && node != q.name {
			return usageError("the argument and --node name different nodes; give one")
		}
		return nil
	}
	a.nameFlag(cmd, &q.name, "node", "only events of the node `NAME`", nodeNames)
	a.nameFlag(cmd, &q.pool, "pool", "only events in the pool `NAME`", poolNames)
	sinceFlag(cmd, &from, "events")
	return cmd
}

// printEvents prints the events, and below a table also the logs that some of them have.
func (a *app) printEvents(ctx context.Context, f *fleet, q *query, start *timestamppb.Timestamp, empty string) error {
	var withLogs []*pb.Event
	err := longList[*pb.ListEventsResponse, *pb.Event]{
		fetch: func(ctx context.Context, token string) (*pb.ListEventsResponse, error) {
			return f.Admin().ListEvents(ctx, &pb.ListEventsRequest{
				Node: q.name, Pool: q.pool, StartTime: start, PageSize: paging.MaxSize, PageToken: token,
			})
		},
		items: func(r *pb.ListEventsResponse) []*pb.Event {
			events := watch.From(start, r.GetEvents())
			for _, e := range events {
				if e.GetUnitLog() != nil {
					withLogs = append(withLogs, e)
				}
			}
			return events
		},
		key: "events", table: show.Events, empty: empty,
	}.print(ctx, a, f, q.output)
	if err == nil && q.output == "" {
		show.EventLogs(a.stdout, withLogs)
	}
	return err
}
