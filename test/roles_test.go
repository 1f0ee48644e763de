package test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/long"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// subjects are what the calls about one pool name.
type subjects struct {
	pool, node, config, token string
	// before is a revision since which only this pool has changed.
	before int32
}

// requestsAbout returns a request for each method that can name a pool, or something of one. Nil stands for a method that cannot.
func requestsAbout(t *testing.T, s subjects) map[protoreflect.Name]proto.Message {
	apply := applyOf(teamConfig(s.config, s.pool, "edited"))
	plan := &pb.PlanRequest{Apply: apply, Contents: pb.Disclosure_DISCLOSURE_ALL}
	encoded := func(m proto.Message) []byte {
		data, err := proto.Marshal(m)
		rig.Must(t, err)
		return data
	}
	patch := &pb.PatchPoolsRequest{Pools: []string{s.pool}}
	return map[protoreflect.Name]proto.Message{
		"Apply": apply, "ApplyStream": &pb.ApplyStreamRequest{Data: encoded(apply)},
		"Plan": plan, "PlanStream": &pb.PlanStreamRequest{Data: encoded(plan)},
		"DeleteConfig":    &pb.DeleteConfigRequest{Name: s.config},
		"DeletePool":      &pb.DeletePoolRequest{Name: s.pool},
		"Undo":            &pb.UndoRequest{To: s.before},
		"UndoConfigs":     &pb.UndoConfigsRequest{Configs: []string{s.config}},
		"PlanUndo":        &pb.PlanUndoRequest{Undo: &pb.UndoConfigsRequest{Configs: []string{s.config}}},
		"ListConfigs":     &pb.ListConfigsRequest{Name: s.config, IncludeContents: true},
		"ListRendered":    &pb.ListRenderedRequest{Name: s.pool},
		"GetRenderedFile": &pb.GetRenderedFileRequest{Name: s.pool, Path: "/etc/base"},
		"SetSecret":       &pb.SetSecretRequest{Name: "password", Value: []byte("2"), Nodes: []string{s.node}},
		"DeleteSecret":    &pb.DeleteSecretRequest{Name: "password", Pools: []string{s.pool}},
		"ListPools":       &pb.ListPoolsRequest{Name: s.pool},
		"WatchPools":      &pb.WatchPoolsRequest{Name: s.pool},
		"PausePool":       &pb.PausePoolRequest{Name: s.pool},
		"ResumePool":      &pb.ResumePoolRequest{Name: s.pool},
		"RetryPool":       &pb.RetryPoolRequest{Name: s.pool},
		"ApprovePool":     &pb.ApprovePoolRequest{Name: s.pool},
		"RebootPool":      &pb.RebootPoolRequest{Name: s.pool},
		"PatchPools":      patch,
		"SurveyPools":     &pb.SurveyPoolsRequest{Patch: patch, Timeout: durationpb.New(time.Millisecond)},
		"ListPackages":    &pb.ListPackagesRequest{Pool: s.pool},
		"ListNodes":       &pb.ListNodesRequest{Name: s.node},
		"WatchNodes":      &pb.WatchNodesRequest{Pool: s.pool},
		"LabelNode":       &pb.LabelNodeRequest{Name: s.node, Set: map[string]string{"rack": "2"}},
		"RetryNode":       &pb.RetryNodeRequest{Name: s.node},
		"HoldNode":        &pb.HoldNodeRequest{Name: s.node},
		"UnholdNode":      &pb.UnholdNodeRequest{Name: s.node},
		"ReleaseNode":     &pb.ReleaseNodeRequest{Name: s.node},
		"SkipDrain":       &pb.SkipDrainRequest{Name: s.node},
		"GetNodeLogs":     &pb.GetNodeLogsRequest{Name: s.node},
		"DiffNode":        &pb.DiffNodeRequest{Name: s.node},
		"RepairNode":      &pb.RepairNodeRequest{Name: s.node},
		"DeleteNode":      &pb.DeleteNodeRequest{Name: s.node},
		"ListEvents":      &pb.ListEventsRequest{Pool: s.pool},
		"WatchEvents":     &pb.WatchEventsRequest{Pool: s.pool},
		"CreateToken":     &pb.CreateTokenRequest{Labels: map[string]string{roleLabel + s.pool: ""}},
		"RevokeToken":     &pb.RevokeTokenRequest{Id: s.token},

		"ListRevisions": nil, "DiffRevision": nil, "ListSecrets": nil, "ListTokens": nil, "ListAuditRecords": nil,
		"GetCaller": nil, "GetVersion": nil, "RenewUser": nil,
	}
}

func (f *teams) subjects(pool, node, config string) subjects {
	pools, err := f.API.Admin().ListPools(f.t.Context(), &pb.ListPoolsRequest{})
	rig.Must(f.t, err)
	f.Apply(teamConfig(config, pool, fmt.Sprint(pools.GetRevision())))
	token := strings.TrimSpace(f.OK("token", "create", "--label", roleLabel+pool+"="))
	return subjects{pool: pool, node: node, config: config, token: token, before: pools.GetRevision()}
}

func TestEveryCallInsideAndOutsideAUsersPools(t *testing.T) {
	t.Parallel()
	f := newTeams(t)
	for _, role := range []string{"viewer", "operator", "editor"} {
		cfg := loadConfig(t, f.User("web-"+role, role, "--pool", "web", "--pool", "canary"))
		conn := dialAs(t, f.Address, cfg.CA, cfg)
		f.join("web-"+role, "web")
		outside := requestsAbout(t, f.subjects("qz9db", "qz9db-1", "qz9edited"))
		inside := requestsAbout(t, f.subjects("web", "web-"+role, "edited"))
		trail := f.OK("audit")
		var allowed []protoreflect.MethodDescriptor
		for i := range adminMethods.Len() {
			method := adminMethods.Get(i)
			empty, name := dynamicpb.NewMessage(method.Input()), method.Name()
			req, listed := outside[name]
			if !mayCall(role, true, "AdminService/"+string(name)) {
				if _, err := tryAsking(t, conn, method, orElse(inside[name], empty)); status.Code(err) != codes.PermissionDenied {
					t.Errorf("%s as %s of web: %v, want it denied", name, role, err)
				}
				continue
			}
			if allowed = append(allowed, method); !listed {
				t.Errorf("a confined user may call %s, so requestsAbout needs an entry for it", name)
			}
			if req != nil {
				want := codes.PermissionDenied
				if slices.Contains([]protoreflect.Name{"ListConfigs", "ListRendered", "GetRenderedFile", "RevokeToken"}, name) {
					want = codes.NotFound
				}
				if said, err := tryAsking(t, conn, method, req); status.Code(err) != want {
					t.Errorf("%s of another pool as %s of web: %q, %v, want %s", name, role, said, err, want)
				}
			}
			if strings.HasPrefix(string(name), "List") || strings.HasPrefix(string(name), "Watch") {
				if said := ask(t, conn, method, empty); strings.Contains(said, foreign) {
					t.Errorf("%s tells %s of web about another pool: %s", name, role, said)
				}
			}
		}
		rig.Equal(t, "the audit trail after what was refused", f.OK("audit"), trail)

		// What deletes goes last, so that the other calls find what they name.
		slices.SortStableFunc(allowed, func(a, b protoreflect.MethodDescriptor) int {
			return strings.Count(string(a.Name()), "Delete") - strings.Count(string(b.Name()), "Delete")
		})
		for _, method := range allowed {
			said, err := tryAsking(t, conn, method, orElse(inside[method.Name()], dynamicpb.NewMessage(method.Input())))
			switch code := status.Code(err); {
			case method.Name() == "DeletePool" && code == codes.PermissionDenied: // Its nodes would go to worker.
			case method.Name() == "DeleteConfig" && code == codes.NotFound: // The undo has deleted it.
			case code != codes.OK && code != codes.FailedPrecondition:
				t.Errorf("%s of web as its %s: %v", method.Name(), role, err)
			case method.Name() == "RenewUser": // A certificate can have any letters.
			case strings.Contains(fmt.Sprint(said, err), foreign):
				t.Errorf("%s of web tells its %s about another pool: %s %v", method.Name(), role, said, err)
			}
		}
	}
}

func orElse(m, otherwise proto.Message) proto.Message {
	if m == nil {
		return otherwise
	}
	return m
}

func TestAConfinedEditorIsJudgedByTheEffect(t *testing.T) {
	t.Parallel()
	f := newTeams(t)
	editor := f.User("web-team", "editor", "--pool", "web", "--pool", "canary")
	viewer := f.User("web-watch", "viewer", "--pool", "web")
	pool := func(from, to string) string { return strings.Replace(rig.Pool("web"), from, to, 1) }
	kubelet := "apiVersion: machineconfiguration.openshift.io/v1\nkind: KubeletConfig\nmetadata: {name: pods}\n" +
		"spec: {kubeletConfig: {maxPods: 9}, machineConfigPoolSelector: {matchLabels: {pools.operator.machineconfiguration.openshift.io/qz9db: ''}}}\n"
	for says, document := range map[string]string{
		"base is also for a pool that is not yours":   teamConfig("base", "worker", "mine now"),
		"there is a config qz9both already":           teamConfig("qz9both", "qz9db", foreignContents),
		"site is also for a pool that is not yours":   teamConfig("site", "web, qz9db", "x"),
		"also has the role later":                     teamConfig("site", "web, later", "x"),
		"no pool of yours selects config new":         teamConfig("new", "later", "x"),
		"kubeletconfig/pods matches no pool of yours": kubelet,
		"would select config fresh too":               teamConfig("fresh", "worker", "x"),
		`pool "qz9db" is not one of yours`:            rig.Pool("qz9db"),
		"select a config that none of yours has now":  pool("[worker, web]", "[worker, web, qz9db]"),
		"would match configs that are not for your":   pool("[worker, web]", "[worker, web, later]"),
		"would match machines that it does not":       pool(roleLabel+`web: ""`, `rack: "9"`),
		"moves node web-1 out of your pools":          pool(`web: ""`, `web: "", rack: "9"`),
		"the KubeletConfigs":                          pool("{name: web}", "{name: web, labels: {pools.operator.machineconfiguration.openshift.io/qz9db: ''}}"),
		"would come after qz9db":                      rig.Pool("web", "rollout: {after: [qz9db]}"),
		"changes the disruption policy":               noDisruption,
	} {
		f.As(editor, "apply", "--force", "-f", f.File(document)).Refused(t, says, "only for pools canary, web")
	}
	f.As(editor, "plan", "-f", f.File(teamConfig("base", "worker", "mine now"))).Refused(t, "not yours")
	site := f.File(teamConfig("site", "web", "new"))
	f.As(editor, "apply", "-f", site, "--owner", "qz9repo", "--prune").Refused(t, "--prune would also delete")
	f.As(editor, "apply", "-f", site, "--owner", "qz9repo").Refused(t, "has objects that are not yours")
	f.As(editor, "rollout", "undo").Refused(t, "rollout undo CONFIG")
	f.As(editor, "delete", "pool", "web", "--force").Refused(t, "out of your pools")
	f.As(editor, "node", "label", "web-1", roleLabel+"web-", "--force").Refused(t, "not in a pool of yours")
	f.As(editor, "token", "create").Refused(t, "not in a pool of yours")
	f.As(editor, "token", "create", "--replace", "qz9db-1", "--label", roleLabel+"web=").Refused(t, "not in a pool of yours")
	f.Run("user", "create", "x", "--role", "editor", "--pool", "wbe").Refused(t, `there is no pool "wbe"`)
	f.Run("user", "create", "x", "--role", "admin", "--pool", "web").Refused(t, "cannot be confined")

	ok := func(user string, args ...string) string {
		t.Helper()
		result := f.As(user, args...)
		rig.Equal(t, "the exit code of "+strings.Join(args, " ")+": "+result.Stderr, result.Code, 0)
		return result.Stdout
	}
	narrowed := f.As(editor, "plan", "-f", f.File(pool(`web: ""`, `web: "", rack: "1"`)))
	rig.Contains(t, narrowed.Stdout+narrowed.Stderr, "only a user of every pool could take back this change to pool web")
	rig.Contains(t, ok(viewer, "rollout", "history", "3"), "changed nothing of your pools")
	ok(editor, "apply", "--owner", "web", "--prune", "-f", f.File(teamConfig("site", "web", "new"), pool(`web: ""`, `web: "", rack: "1"`)))
	// A shared config may be among the files, as long as it stays as it is.
	ok(editor, "apply", "-f", f.File(teamConfig("base", "worker", "for all"), teamConfig("both", "web, canary", "x")))
	ok(editor, "apply", "-f", f.File(rig.Pool("canary", "maxUnavailable: 2", "rollout: {after: [web]}")))
	ok(editor, "rollout", "undo")
	ok(editor, "node", "label", "web-2", roleLabel+"web-", roleLabel+"canary=", "--force")
	rig.Contains(t, ok(editor, "get", "rendered", "web", "--file", "/etc/base"), "for all")
	shown := map[string]string{
		"plan":    ok(viewer, "plan", "-f", f.File(teamConfig("base", "worker", "other"))),
		"history": ok(viewer, "rollout", "history"), "audit": ok(editor, "audit"), "status": ok(viewer, "status"),
	}
	rig.Contains(t, shown["plan"], "web-1")
	rig.Contains(t, shown["history"], "created config base, created config site")
	rig.Contains(t, shown["audit"], "label node web-2", "join node web-1", "changed config site")
	for _, what := range slices.Sorted(maps.Keys(shown)) {
		if strings.Contains(shown[what], foreign) {
			t.Errorf("the %s names what is another pool's:\n%s", what, shown[what])
		}
	}

	// A token was made for the editor's pools, and stays within them whatever changes later.
	replacing := strings.TrimSpace(ok(editor, "token", "create", "--replace", "web-1"))
	joining := strings.TrimSpace(ok(editor, "token", "create", "--label", roleLabel+"canary=", "--label", roleLabel+"worker="))
	f.OK("node", "label", "web-1", roleLabel+"web-", roleLabel+"qz9db=", "--force")
	ok(editor, "node", "delete", "web-2")
	f.As(editor, "delete", "pool", "canary").Refused(t, "could bring back", "--force")
	ok(editor, "delete", "pool", "canary", "--force")
	for name, token := range map[string]string{"web-1": replacing, "new": joining} {
		_, err := client.Join(t.Context(), client.Config{Servers: []string{f.Address}}, name, token)
		rig.Contains(t, fmt.Sprint(err), "is only for pools canary, web, and now leads elsewhere")
	}

	// New credentials keep the tokens that they could make again, and no others.
	kept := strings.TrimSpace(ok(editor, "token", "create", "--label", roleLabel+"web=", "--label", "rack=1"))
	f.Apply(rig.Pool("canary"))
	f.User("web-team", "editor", "--replace", "--pool", "web", "--pool", "canary", "--pool", "qz9db")
	newAgent(t, f.Fleet, "web-3", kept)
	f.User("web-team", "editor", "--replace", "--pool", "canary")
	_, err := client.Join(t.Context(), client.Config{Servers: []string{f.Address}}, "web-4", kept)
	rig.Contains(t, fmt.Sprint(err), "was revoked by admin")
}

func TestAConfinedUserLetsNoFailedConfigIntoThePoolAfterTheirs(t *testing.T) {
	long.Test(t)
	t.Parallel()
	for name, act := range map[string]func(f *teams, user string) rig.Result{
		"an override": func(f *teams, user string) rig.Result {
			override := strings.Replace(teamConfig("base", "web", "mended"), "name: base", "name: override", 1)
			result := f.As(user, "apply", "-f", f.File(override))
			rig.Contains(f.t, result.Stdout+result.Stderr, "this pauses that pool")
			f.agents["web-1"].settle()
			f.agents["web-2"].settle()
			return result
		},
		"deleting the nodes": func(f *teams, user string) rig.Result {
			f.As(user, "node", "delete", "web-1")
			f.As(user, "node", "delete", "web-2")
			return f.As(user, "rollout", "retry", "web")
		},
		"moving the nodes": func(f *teams, user string) rig.Result {
			f.As(user, "node", "label", "web-1", roleLabel+"web-", roleLabel+"canary=", "--force")
			f.As(user, "node", "label", "web-2", roleLabel+"web-", roleLabel+"canary=", "--force")
			return f.As(user, "rollout", "retry", "web")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newTeams(t)
			editor, later := f.User("web-team", "editor", "--pool", "web", "--pool", "canary"), f.agents["qz9db-1"]
			f.Apply(rig.Pool("qz9db", "rollout: {after: [web]}"))
			f.Apply(teamConfig("base", "worker", "bad"))
			f.agents["web-1"].fetch()
			f.agents["web-1"].failToInstall()
			later.fetch()
			rig.Contains(t, f.As(editor, "status").Stdout, "ask someone who has it to run `lockstep rollout undo base --to")

			result := act(f, editor)
			rig.Equal(t, "the exit code: "+result.Stderr, result.Code, 0)
			f.OK("rollout", "status", "web", "--wait")
			later.waits()
			rig.Contains(t, f.OK("status"), "paused by a failure in pool web until `lockstep rollout resume qz9db`")
			f.OK("rollout", "resume", "qz9db")
			later.takeGrant()
		})
	}
}

const noDisruption = `apiVersion: operator.openshift.io/v1
kind: MachineConfiguration
metadata: {name: cluster}
spec: {nodeDisruptionPolicy: {files: [{path: /etc/app, actions: [{type: None}]}]}}
`
