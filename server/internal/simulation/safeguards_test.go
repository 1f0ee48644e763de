//go:build external

package simulation

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// TestWithoutASafeguardTheSimulationFails builds the simulation with one safeguard cut out of the source, in an overlay, so
// that the product needs no switch for that.
func TestWithoutASafeguardTheSimulationFails(t *testing.T) {
	for _, c := range []struct{ name, file, with, without, finds string }{
		{"the wait for the receipt", "client/node/internal/update/next.go", "case !receipted:", "case false:", "P1"},
		{"the grant's compare-and-swap", "server/internal/leader/advance.go", "tx.RequirePool(pool)", "", "against it|passed step"},
		{"the leader fence", "server/internal/leader/advance.go", "tx.Require(t.Fence)", "", "the fence"},
		{"failure latching", "server/internal/state/tx.go", "tx.put(failureKey(l, node), failure)", "", "maxFailures"},
		{"the slot kept while offline", "server/internal/session/greet.go", "rec.Session = nil", "rec.Session, rec.Slot = nil, nil", "P6"},
		{"the soak's evidence", "server/internal/rollout/steps.go", "return !answered(n, progress.HealthRequest)", "return false", "no evidence"},
		{"the rollback's check", "client/node/internal/update/backward.go", "u.recovered(ctx, a, a.Baseline, units)", "error(nil)", "service down"},
		{"one machine to a slot", "server/internal/clones/clones.go", "admitted, conflict.Proven = false, true", "", "P6"},
		{"the proven versions", "server/internal/leader/advance.go", "tx.PutVersions(versions)", "_ = versions", "another node of its rollout"},
		{"the sparing of nodes", "server/internal/rollout/task.go", "return !n.Upgraded && !n.Untried", "return false", "nothing to upgrade"},
		{"the cancel in later pools", "server/internal/operate/patch.go", "resp.AlsoCancelled = o.followers(pools)", "", "given up"},
		{"the rebuilding of attempts", "server/internal/restore/rebuild.go", "recorded := receipted(hello)", "var recorded []pb.Phase", "went back"},
		{"the wait for lost configs", "server/internal/rollout/gate.go", "case g.outdated:", "case false:", "went back"},
		{"the nodes' proofs", "server/internal/restore/proof.go", "if proof == nil {", "if true {", "went back"},
		{"a new machine's fresh start", "server/internal/fleet/node.go", "rec.Keys = nil", "", "accepts the revoked key"},
		{"the handing back of revocations", "client/node/internal/revoked/list.go", "req.Entries = l.Entries", "req.Version = \"\"", "wrong idea"},
		{"the revoking again after a restore", "server/internal/revoke/revoke.go", "e.GetLifted() && i >= 0", "false", "wrong idea"},
		{"the wait for lost secrets", "server/internal/restore/rebuild.go", "f.UnknownSecrets(&fleet.Node{Node: rec, Pool: pool}, hello)", "nil", "went back"},
		{"the sparing of unaltered nodes", "server/internal/rollout/task.go", "return n.Unaltered && !p.Proven", "return false", "did not alter|waits for a health report"},
		{"the counting of unheard nodes", "server/internal/rollout/pool.go", " && !n.Unheard", "", "out of service"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			must := func(err error) {
				if t.Helper(); err != nil {
					t.Fatal(err)
				}
			}
			path, err := filepath.Abs("../../../" + c.file)
			must(err)
			source, err := os.ReadFile(path)
			if must(err); strings.Count(string(source), c.with) != 1 {
				t.Fatalf("%s does not have %q once", c.file, c.with)
			}
			cut, overlay := filepath.Join(t.TempDir(), "cut.go"), filepath.Join(t.TempDir(), "overlay.json")
			must(os.WriteFile(cut, []byte(strings.Replace(string(source), c.with, c.without, 1)), 0o600))
			replace, err := json.Marshal(map[string]map[string]string{"Replace": {path: cut}})
			must(err)
			must(os.WriteFile(overlay, replace, 0o600))

			run := "^TestSimulation$"
			if c.finds == "went back" || c.finds == "out of service" || c.finds == "wrong idea" {
				run = "AtAnyMoment"
			}
			// A cut can break several promises, and which of them breaks first changes with every new random draw.
			out, _ := exec.Command("go", "test", "-overlay", overlay, "-vet", "off", "-cpu", "1", "-run", run, ".",
				"-seeds", "2000", "-finding", c.finds).CombinedOutput()
			found := regexp.MustCompile(`seed \d+: .*(` + c.finds + `).*`).Find(out)
			if found == nil {
				t.Fatalf("the simulation did not find %q:\n%s", c.finds, out)
			}
			t.Logf("%s", found)
		})
	}
}
