package test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/long"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

var editorSeeds = flag.Int("editor-seeds", 2, "how many seeds the test of a confined editor runs")

// roamer is an editor of web and canary who tries anything. Each choice is mostly among what is theirs.
type roamer struct {
	*teams
	dice   *rand.Rand
	conn   *grpc.ClientConn
	tokens []*pb.CreateTokenResponse
	latest int32
	// outside has what each node of another pool was told to run, and how, after the admin's last change.
	outside map[string]string
}

func (r *roamer) pick(own []string, others ...string) string {
	if r.dice.IntN(4) == 0 {
		own = others
	}
	return own[r.dice.IntN(len(own))]
}

func (r *roamer) pool() string {
	return r.pick([]string{"web", "canary"}, "qz9db", "worker", "master", "qz9later")
}

func (r *roamer) node() string {
	return r.pick([]string{"web-1", "web-2"}, "qz9db-1", "qz9worker-1", "qz9none-1")
}

func (r *roamer) config() string {
	return r.pick([]string{"site", "a", "b"}, "base", "qz9config", "qz9both", "qz9later")
}

func (r *roamer) maybe(one int) bool { return r.dice.IntN(one) == 0 }

func (r *roamer) document() string {
	switch r.dice.IntN(10) {
	case 0:
		return noDisruption
	case 1:
		label := r.pick([]string{"pools.operator.machineconfiguration.openshift.io/" + r.pool()}, "tuned")
		return fmt.Sprintf("apiVersion: machineconfiguration.openshift.io/v1\nkind: KubeletConfig\nmetadata: {name: pods}\n"+
			"spec: {kubeletConfig: {maxPods: %d}, machineConfigPoolSelector: {matchLabels: {%s: ''}}}\n", 10+r.dice.IntN(9), label)
	case 2, 3, 4:
		name := r.pool()
		roles := r.pick([]string{"[worker, " + name + "]", "[worker, " + name + ", " + r.pick([]string{"qz9later"}, r.pool()) + "]"},
			"["+name+"]", "[qz9db]", "[qz9later, "+name+"]")
		nodes := r.pick([]string{roleLabel + name + `: ""`}, `rack: "1"`, roleLabel+name+`: "", rack: "2"`, roleLabel+r.pool()+`: ""`,
			roleLabel+`qz9none: ""`, roleLabel+`qz9later: ""`)
		labels := r.pick([]string{""}, "tuned: ''", "pools.operator.machineconfiguration.openshift.io/qz9db: ''")
		return strings.NewReplacer("[worker, "+name+"]", roles, roleLabel+name+`: ""`, nodes, "{name: "+name, "{labels: {"+labels+"}, name: "+name).
			Replace(rig.Pool(name, fmt.Sprint("maxUnavailable: ", 1+r.dice.IntN(3)), r.pick([]string{""}, "rollout: {after: ["+r.pool()+"]}")))
	}
	return teamConfig(r.config(), r.pick([]string{r.pool()}, "web, "+r.pool()),
		r.pick([]string{fmt.Sprint(r.dice.IntN(99))}, `{{ secret "password" }}`, `{{ secret "qz9password" }}`, "{{ .Values.n }}"),
		fmt.Sprintf("values: {n: 1}\nnode_values: {%s: {n: %d}}", r.node(), r.dice.IntN(99)))
}

func (r *roamer) labels() map[string]string {
	return map[string]string{roleLabel + r.pool(): "", r.pick([]string{"rack"}, roleLabel+"worker", roleLabel+"control-plane"): r.pick([]string{""}, "1", "2")}
}

func (r *roamer) change() (protoreflect.Name, proto.Message) {
	switch r.dice.IntN(18) {
	case 0:
		return "DeleteConfig", &pb.DeleteConfigRequest{Name: r.config()}
	case 1:
		return "DeletePool", &pb.DeletePoolRequest{Name: r.pick([]string{"web"}, "qz9db", "worker", "canary"), Force: true}
	case 2, 3:
		return "Undo", &pb.UndoRequest{To: max(r.latest-r.dice.Int32N(5), 1), Force: true}
	case 4, 5:
		return "LabelNode", &pb.LabelNodeRequest{Name: r.node(), Set: r.labels(), Remove: []string{roleLabel + r.pool()}, Force: true}
	case 6:
		return "SetSecret", &pb.SetSecretRequest{Name: r.pick([]string{"password"}, "qz9password"), Value: []byte{byte(r.dice.Int())}, Pools: []string{r.pool()}}
	case 7:
		return "SetSecret", &pb.SetSecretRequest{Name: "qz9password", Value: []byte{byte(r.dice.Int())}, Nodes: []string{r.node()}}
	case 8:
		return "DeleteSecret", &pb.DeleteSecretRequest{Name: r.pick([]string{"password"}, "qz9password")}
	case 9, 10:
		return "UndoConfigs", &pb.UndoConfigsRequest{Configs: []string{r.config()}, To: max(r.latest-r.dice.Int32N(20), 0) * r.dice.Int32N(2), Force: true}
	}
	apply := applyOf(r.document())
	if r.maybe(3) {
		apply = applyOf(r.document(), r.document())
	}
	apply.Force, apply.Owner = !r.maybe(3), r.pick([]string{"", "web"}, "qz9repo")
	apply.Prune = apply.GetOwner() != "" && r.maybe(3)
	if r.maybe(4) {
		apply.MaxCost = pb.Cost_COST_DRAIN
	}
	if r.maybe(6) {
		return "Plan", &pb.PlanRequest{Apply: apply, Contents: pb.Disclosure_DISCLOSURE_ALL}
	}
	return "Apply", apply
}

// call fails the test if an answer or an error has another pool's contents.
func (r *roamer) call(method protoreflect.Name, req proto.Message) (accepted bool) {
	said, err := tryAsking(r.t, r.conn, adminMethods.ByName(method), req)
	if strings.Contains(fmt.Sprint(said, err), foreignContents) {
		r.t.Fatalf("%s %v gives the editor another pool's contents: %s %v", method, req, said, err)
	}
	return err == nil
}

func (r *roamer) readAll() {
	r.call("ListConfigs", &pb.ListConfigsRequest{IncludeContents: true})
	r.call("DiffRevision", &pb.DiffRevisionRequest{Base: 1 + r.dice.Int32N(r.latest), Contents: pb.Disclosure_DISCLOSURE_ALL})
	r.call("DiffRevision", &pb.DiffRevisionRequest{Number: 1 + r.dice.Int32N(r.latest), Base: r.latest, Contents: pb.Disclosure_DISCLOSURE_ALL})
	for _, config := range []string{"qz9config", "qz9both", "qz9later"} {
		r.call("GetRenderedFile", &pb.GetRenderedFileRequest{Name: r.pool(), Path: "/etc/" + config})
	}
}

// useTokens makes a token, and joins a machine with one of those that were made so far.
func (r *roamer) useTokens(ctx context.Context, name string) {
	req := &pb.CreateTokenRequest{Labels: r.labels(), Replace: r.pick([]string{""}, "qz9db-1", "qz9none-1")}
	if token, err := pb.NewAdminServiceClient(r.conn).CreateToken(ctx, req); err == nil {
		r.tokens = append(r.tokens, token)
	}
	if len(r.tokens) == 0 {
		return
	}
	token := r.tokens[r.dice.IntN(len(r.tokens))]
	name = cmp.Or(token.GetToken().GetReplace(), name)
	if _, err := client.Join(ctx, client.Config{Servers: []string{r.Address}}, name, token.GetSecret()); err != nil {
		return
	}
	if pool := r.Node(name).Status().GetPool(); !editorsPool(pool) {
		r.t.Fatalf("the editor's token %v let a machine into pool %q", token.GetToken(), pool)
	}
}

func editorsPool(name string) bool { return name == "web" || name == "canary" }

// look returns, for each node outside the editor's pools, its pool and all that its stream tells it to run.
// It adds the other pools and their configs, since a change to those would reach nodes with their team's next apply.
func (r *roamer) look() map[string]string {
	pools, err := r.API.Admin().ListPools(r.t.Context(), &pb.ListPoolsRequest{})
	rig.Must(r.t, err)
	r.latest = pools.GetRevision()
	listed, err := r.API.Admin().ListNodes(r.t.Context(), &pb.ListNodesRequest{})
	rig.Must(r.t, err)
	configs, err := r.API.Admin().ListConfigs(r.t.Context(), &pb.ListConfigsRequest{IncludeContents: true})
	rig.Must(r.t, err)
	seen := map[string]string{}
	for _, pool := range pools.GetPools() {
		if !editorsPool(pool.GetSpec().GetName()) {
			seen["pool "+pool.GetSpec().GetName()] = pool.GetSpec().String()
		}
	}
	for _, config := range configs.GetConfigs() {
		if others := slices.DeleteFunc(config.GetPools(), editorsPool); len(others) > 0 {
			seen["config "+config.GetName()] = fmt.Sprint(others, config.GetManifest())
		}
	}
	for _, n := range listed.GetNodes() {
		if editorsPool(n.GetPool()) {
			continue
		}
		seen[n.GetName()] = fmt.Sprint(n.GetPool(), " ", n.GetTarget(), " ", n.GetLabels(), " ", n.GetInputsPending())
		if a := r.agents[n.GetName()]; a != nil {
			var told *pb.Assignment
			rig.Eventually(r.t, n.GetName()+" hears of its target", func() bool {
				told, _ = a.session.Assignment()
				return told.GetTarget().GetName() == n.GetTarget()
			})
			seen[n.GetName()] += fmt.Sprint(" ", told.GetTarget().GetHash(), told.GetRollout(), told.GetDisruption(), told.GetMaxCost())
		}
	}
	return seen
}

// others is what the other teams do meanwhile. What they add later must not fall to the editor either.
func (r *roamer) others(step int) {
	contents := fmt.Sprint(foreignContents, step)
	r.OK("apply", "--force", "-f", r.File(teamConfig("qz9both", "qz9db", contents), teamConfig("qz9later", "qz9later", contents)))
	name := fmt.Sprint("qz9later-", step)
	r.join(name, "qz9later", "worker")
	rig.Equal(r.t, "the pool of a worker that joins later", r.Node(name).Status().GetPool(), "worker")
	r.OK("apply", "--force", "-f", r.File(rig.Pool("web"), rig.Pool("canary"))) // The editor may have deleted or narrowed them.
	r.outside = r.look()
}

func TestNothingThatAConfinedEditorDoesReachesAnotherPool(t *testing.T) {
	long.Test(t)
	t.Parallel()
	var accepted sync.Map
	t.Cleanup(func() {
		for _, method := range []protoreflect.Name{"Apply", "Undo", "UndoConfigs", "LabelNode", "SetSecret", "DeleteConfig"} {
			if _, found := accepted.Load(method); !found && !t.Failed() {
				t.Errorf("no %s was accepted, so it was not put to the test", method)
			}
		}
	})
	for seed := range *editorSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			r := &roamer{teams: newTeams(t), dice: rand.New(rand.NewPCG(uint64(seed), 0))}
			cfg := loadConfig(t, r.User("web-team", "editor", "--pool", "web", "--pool", "canary"))
			r.conn = dialAs(t, r.Address, cfg.CA, cfg)
			for step := range 200 {
				if step%40 == 0 {
					r.others(step)
				}
				method, req := r.change()
				if r.call(method, req) {
					accepted.Store(method, true)
					r.readAll()
				}
				if r.maybe(10) {
					r.useTokens(t.Context(), fmt.Sprint("joined-", step))
				}
				if now := r.look(); !maps.Equal(now, r.outside) {
					t.Fatalf("at step %d, %s %v changed the other pools' nodes from\n%v\nto\n%v", step, method, req, r.outside, now)
				}
			}
		})
	}
}
