package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// markers are planted where secrets can be. Nothing about them looks like a secret.
var markers = map[string]string{
	"contents": "qzcontentsqz", "unit": "qzunitqz", "drop-in": "qzdropinqz", "argument": "qzargumentqz", "password": "qzpasswordqz",
	"header": "qzheaderqz", "login": "qzloginqz", "query": "qzqueryqz", "LUKS key": "qzlukskeyqz",
	"failing hook": "qzhookqz", "health check": "qzhealthqz", "drain hook": "qzdrainqz", "check": "qzcheckqz", "run": "qzrunqz",
}

// planted returns configs with a marker in each place that a config has. Guess follows each of them.
func planted(guess string) string {
	m := func(place string) string { return markers[place] + guess }
	return rig.Config("planted", "kernelArguments: [rd.iscsi.in="+m("argument")+", hugepages=4]", rig.Ignition(fmt.Sprintf(`
		storage: {files: [{path: /etc/app.conf, contents: {source: "data:,%s"}}]},
		systemd: {units: [{name: app.service, contents: "[Service]\nExecStart=/bin/curl -u admin:%s x\n",
			dropins: [{name: db.conf, contents: "[Service]\nEnvironment=DB_PW=%s\n"}]}]},
		passwd: {users: [{name: core, passwordHash: "%s"}]}`, m("contents"), m("unit"), m("drop-in"), m("password")))) +
		fmt.Sprintf(`---
{variant: lockstep, version: 1.0.0, name: planted-rule, pools: [worker],
	storage: {files: [{path: /etc/ruled, check: [lint, %s], on_change: [{run: [notify, %s]}]}]}}
`, m("check"), m("run"))
}

func plantedRemote(host, guess string) string {
	m := func(place string) string { return markers[place] + guess }
	source := strings.Replace(host, "//", "//me:"+m("login")+"@", 1) + "/gone?sig=" + m("query")
	return rig.RoleConfig("master", "remote", rig.Ignition(fmt.Sprintf(`storage: {
		files: [{path: /etc/remote, contents: {source: %q, httpHeaders: [{name: X-Key, value: %q}], %s}}],
		luks: [{name: data, device: /dev/vdb, keyFile: {source: "data:,%s"}}]}`, source, m("header"), pin256(guess), m("LUKS key"))))
}

func planOf(contents pb.Disclosure, documents ...string) *pb.PlanRequest {
	text := strings.ReplaceAll(strings.Join(documents, "---\n"), "\t", "  ")
	return &pb.PlanRequest{Contents: contents, Apply: &pb.ApplyRequest{Manifests: []*pb.Manifest{{Name: "in.yaml", Text: text}}}}
}

var adminMethods = pb.File_lockstep_v1_admin_proto.Services().Get(0).Methods()

// ask makes a call, and returns its answers as text. Of a watch, that is the first.
func ask(t *testing.T, conn *grpc.ClientConn, method protoreflect.MethodDescriptor, req proto.Message) string {
	t.Helper()
	said, err := tryAsking(t, conn, method, req)
	if err != nil {
		t.Fatalf("%s: %v", method.Name(), err)
	}
	return said
}

func tryAsking(t *testing.T, conn *grpc.ClientConn, method protoreflect.MethodDescriptor, req proto.Message) (said string, _ error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/lockstep.v1.AdminService/"+string(method.Name()))
	rig.Must(t, err)
	_, _ = stream.SendMsg(req), stream.CloseSend() // If the call is over, receiving says why.
	for {
		resp := dynamicpb.NewMessage(method.Output())
		if err := stream.RecvMsg(resp); errors.Is(err, io.EOF) {
			return said, nil
		} else if err != nil {
			return said, err
		}
		if said += resp.String(); strings.HasPrefix(string(method.Name()), "Watch") {
			return said, nil
		}
	}
}

// unclassed returns the fields that a viewer could get in a message, and of which no one has said whether they may.
func unclassed(table string, message protoreflect.MessageDescriptor) (fields []string) {
	var classed []string
	for line := range strings.Lines(table) {
		if names, found := strings.CutPrefix(line, string(message.Name())+": "); found {
			classed = append(classed, strings.Fields(names)...)
		}
	}
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		switch name, inner := string(field.Name()), field.Message(); {
		case slices.Contains(classed, "-"+name):
		case !slices.Contains(classed, name):
			fields = append(fields, string(field.FullName()))
		case inner != nil && !field.IsMap() && inner.ParentFile().Package() == "lockstep.v1":
			fields = append(fields, unclassed(table, inner)...)
		}
	}
	return fields
}

func TestNoPlantedSecretReachesAViewerALogOrADisk(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	viewer := f.User("oncall", "viewer")
	host := newFileHost(t, httptest.NewServer, nil)
	file := func(documents ...string) string {
		return f.File(planOf(0, documents...).GetApply().GetManifests()[0].GetText())
	}
	machines := f.Join(4)
	failing, held, ill, draining := machines[0], machines[1], machines[2], machines[3]
	failing.Hook("pre-reboot", "20-careless", "echo postgres://app:"+markers["failing hook"]+"@db; exit 3")
	ill.Hook("health", "20-careless", "echo "+markers["health check"]+"; exit 1")
	draining.Hook("drain", "20-careless", "echo "+markers["drain hook"]+"; exit 1")
	f.Apply(rig.Pool("ill", "paused: true"), rig.Pool("draining"))
	f.OK("node", "label", ill.Name, "node-role.kubernetes.io/ill=")
	f.OK("node", "label", draining.Name, "node-role.kubernetes.io/draining=")
	f.OK("node", "hold", held.Name)
	f.OK("apply", "-f", file(planted(""), plantedRemote(host.URL, "")), "--offline")
	blocked := f.Machine("m1", "--token", strings.TrimSpace(f.OK("token", "create", "--label", "node-role.kubernetes.io/master=")))
	blocked.Start()
	blocked.AwaitMessage("cannot be downloaded")
	failing.Await(phase.RolledBack)
	ill.AwaitMessage(markers["health check"])
	draining.AwaitMessage(markers["drain hook"])
	rig.Eventually(t, "the held node's plan", func() bool { return strings.Contains(held.Status().GetPlan().String(), markers["argument"]) })
	halted := f.Pool("worker").GetTarget()
	f.OK("rollout", "pause", "worker")

	all := pb.Disclosure_DISCLOSURE_ALL
	plans := []proto.Message{planOf(all, planted("2")), planOf(all, rig.Config("planted")), planOf(all, rig.Pool("new"))}
	var pieces, byNode []proto.Message
	for _, plan := range plans {
		data, err := proto.Marshal(plan)
		rig.Must(t, err)
		pieces = append(pieces, &pb.PlanStreamRequest{Data: data})
	}
	for _, name := range []string{"", failing.Name, held.Name, ill.Name, draining.Name, blocked.Name} {
		byNode = append(byNode, &pb.ListNodesRequest{Name: name})
	}
	rendered := []proto.Message{&pb.ListRenderedRequest{}}
	listed, err := f.API.Admin().ListRendered(t.Context(), &pb.ListRenderedRequest{})
	rig.Must(t, err)
	for _, config := range listed.GetRendered() {
		rendered = append(rendered, &pb.ListRenderedRequest{Name: config.GetName()})
	}
	requests := map[protoreflect.Name][]proto.Message{
		"Plan": plans, "PlanStream": pieces, "ListNodes": byNode, "ListRendered": rendered,
		"DiffRevision": {
			&pb.DiffRevisionRequest{Number: 3, Contents: all}, &pb.DiffRevisionRequest{Number: 1, Base: 3, Contents: all},
		},
		"ListConfigs": {&pb.ListConfigsRequest{IncludeContents: true}}, "ListRevisions": {&pb.ListRevisionsRequest{}},
		"ListSecrets": {&pb.ListSecretsRequest{}}, "RenewUser": {&pb.RenewUserRequest{}},
		"ListPools": {&pb.ListPoolsRequest{}}, "WatchPools": {&pb.WatchPoolsRequest{}}, "WatchNodes": {&pb.WatchNodesRequest{}},
		"ListEvents": {&pb.ListEventsRequest{}}, "WatchEvents": {&pb.WatchEventsRequest{}},
		"ListPackages":     {&pb.ListPackagesRequest{}},
		"ListAuditRecords": {&pb.ListAuditRecordsRequest{}}, "GetCaller": {&pb.GetCallerRequest{}},
		"GetVersion": {&pb.GetVersionRequest{}}, "GetMetrics": {&pb.GetMetricsRequest{}},
	}
	answers := func(config string) map[string]string {
		cfg, said := loadConfig(t, config), map[string]string{}
		conn, methods := dialAs(t, f.Address, cfg.CA, cfg), adminMethods
		for i := range methods.Len() {
			method := methods.Get(i)
			name := "AdminService/" + string(method.Name())
			fields := unclassed(rig.Read("../server/internal/access/fields.txt"), method.Output())
			if len(fields) > 0 && mayCall("operator", false, name) {
				t.Errorf("server/internal/access/fields.txt must say whether a viewer or an operator may see %s", fields)
			}
			if !mayCall("viewer", false, name) {
				continue
			}
			if len(requests[method.Name()]) == 0 {
				t.Errorf("a viewer may call %s, so this test needs a request for it", method.Name())
			}
			for _, req := range requests[method.Name()] {
				said[string(method.Name())] += ask(t, conn, method, req)
			}
		}
		return said
	}
	secrets := maps.Clone(markers)
	secrets["digest"], secrets["hash of a download"] = blob.Of([]byte(markers["contents"])).GetDigest(), blob.Of(nil).GetDigest()
	seen := answers(viewer)
	rig.Equal(t, "what a viewer gets", leaks(seen, secrets), nil)
	operator := f.User("sre", "operator")
	steered := answers(operator)
	for _, command := range []string{
		"rollout pause worker", "rollout approve worker", "rollout approve draining", "rollout pause draining", "rollout reboot ill --cancel",
		"node hold " + held.Name, "node label " + failing.Name + " rack=1", "node label " + ill.Name + " rack=1",
		"node label " + held.Name + " node-role.kubernetes.io/master= --dry-run", "node label " + failing.Name + " rack=2 --dry-run",
	} {
		result := f.As(operator, strings.Fields(command)...)
		steered[command] = result.Stdout + result.Stderr
	}
	for method, req := range map[protoreflect.Name]proto.Message{
		"PausePool": &pb.PausePoolRequest{Name: "worker"}, "UnholdNode": &pb.UnholdNodeRequest{Name: failing.Name},
		"LabelNode": &pb.LabelNodeRequest{Name: blocked.Name, Set: map[string]string{"node-role.kubernetes.io/worker": ""},
			Remove: []string{"node-role.kubernetes.io/master"}, DryRun: true},
	} {
		cfg := loadConfig(t, operator)
		steered[string(method)] = ask(t, dialAs(t, f.Address, cfg.CA, cfg), adminMethods.ByName(method), req)
	}
	rig.Equal(t, "what an operator gets", leaks(steered, secrets), nil)
	rig.Contains(t, steered["LabelNode"], "/etc/app.conf", "rd.iscsi.in=(hidden)")
	rig.Contains(t, seen["ListNodes"], "a pre-reboot hook failed: pre-reboot.d/20-careless", "drain.d/20-careless", "rd.iscsi.in=(hidden)")
	rig.Contains(t, seen["ListRendered"], "hugepages=4", "/etc/app.conf", halted)
	// The same search finds them in an admin's answers, which is how it is known to work.
	rig.Equal(t, "what an admin gets", leaks(answers(f.Path("data/admin.yaml")), secrets), slices.Sorted(maps.Keys(secrets)))
	rig.Contains(t, failing.Status().GetMessage(), markers["failing hook"])

	public := unpack(t, f.OK("support-bundle", "-"))
	f.OK("apply", "-f", file(planted("3")))
	public["Markdown of a failed target"] = f.OK("plan", "-f", file(planted("")), "-o", "markdown")
	rig.Contains(t, public["Markdown of a failed target"], "has failed before")
	requests["DiffRevision"] = []proto.Message{&pb.DiffRevisionRequest{Number: 3, Base: 4, Contents: all}}
	public["a diff to that target"] = answers(viewer)["DiffRevision"]
	rig.Contains(t, public["a diff to that target"], "has failed before")
	public["Markdown"] = f.OK("plan", "-f", file(planted("2"), plantedRemote(host.URL, "2")), "--offline", "-o", "markdown")
	rig.Contains(t, public["Markdown"], "app.service", "/etc/remote")
	public["metrics"] = strings.Join(f.Series("lockstep_pool_halted"), "") + seen["GetMetrics"]
	f.Server.Kill()
	public["the server's log"] = rig.Read(f.Path("server.log"))
	maps.Copy(public, filesUnder(t, f.Path("data")))
	rig.Contains(t, public[f.Path("data/etcd/member/snap/db")], "fleet/nodes/"+failing.Name)
	rig.Equal(t, "what is in the open", leaks(public, secrets), nil)

	f.Restart()
	rig.Contains(t, f.OK("plan", "-f", file(planted("2")), "-o", "markdown", "--show-contents"), markers["contents"])
}

func TestNothingThatAViewerGetsTestsAGuess(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	viewer := f.User("oncall", "viewer")
	f.Join(1)
	const host = "http://127.0.0.1:1"
	file := func(documents ...string) string {
		return f.File(planOf(0, documents...).GetApply().GetManifests()[0].GetText())
	}
	f.OK("apply", "-f", file(planted("1"), plantedRemote(host, "1")), "--offline", "--wait")

	plan := func(guess string, as func(string) string) string {
		t.Helper()
		input := file(as(planted(guess)), as(plantedRemote(host, guess)))
		result := f.As(viewer, "plan", "-f", input, "--offline", "-o", "json", "--detailed-exitcode")
		return fmt.Sprint(result.Code, result.Stdout, result.Stderr)
	}
	same := func(config string) string { return config }
	renamed := strings.NewReplacer("name: planted", "name: z-planted", "name: remote", "name: z-remote").Replace
	for _, as := range []func(string) string{same, renamed} {
		rig.Equal(t, "the plan of a right guess", plan("1", as), plan("2", as))
	}
	tang := func(guess string) string {
		return rig.RoleConfig("master", "tang", rig.Ignition(
			`storage: {luks: [{name: more, device: /dev/vdc, clevis: {tang: [{url: "http://me:`+guess+`@tang.example", thumbprint: x}]}}]}`))
	}
	f.Apply(tang("1"))
	rig.Equal(t, "the plan of a right guess at a login", f.As(viewer, "plan", "-f", f.File(tang("1"))), f.As(viewer, "plan", "-f", f.File(tang("2"))))
	rig.Contains(t, plan("1", same), `"may change"`, `"upperBound": true`)
	rig.Contains(t, f.OK("plan", "-f", file(planted("1")), "-o", "json"), `"unchanged"`)

	// Offline, a right guess gives the hash. Neither this fleet's name for the config has that, nor another's.
	target := f.Pool("worker").GetTarget()
	offline := f.As(viewer, "render", "-f", file(planted("1")), "--pool", "worker").Stdout
	rig.Contains(t, offline, "rendered-worker-")
	rig.Equal(t, "the offline name is the server's", strings.Contains(offline, target), false)
	other := rig.NewFleet(t)
	other.OK("apply", "-f", file(planted("1")))
	rig.Equal(t, "another fleet's name is the same", other.Pool("worker").GetTarget() == target, false)
}
