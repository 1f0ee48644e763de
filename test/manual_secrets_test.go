package test

import (
	"os"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/manual"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// secretStores stand in for the tools that print a secret.
const secretStores = `sops() { printf from-sops; }; vault() { printf from-vault; }`

func TestTheManualsSecrets(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 1s}"))
	n.Hook("health", "db", `! grep -s typo "$LOCKSTEP_ROOT/etc/app/db.password"`)
	term := manual.NewTerminal(t, f.Dir, strings.NewReplacer(), "PATH="+rig.BinDir(t)+":"+os.Getenv("PATH"), "LOCKSTEP_CONFIG="+f.Path("data/admin.yaml"))
	r := reader{term, t, manual.Read(t, manual.Secrets)}
	const page = "docs/secrets.md"
	has := func(value string) {
		t.Helper()
		rig.Equal(t, "the password", n.Read("/etc/app/db.password"), value)
	}

	r.follow(page, "A database password", "pool worker", "/etc/app/db.password (app)")
	has("correct horse")
	rig.Equal(t, "the template", n.Read("/etc/app/db.json"), `{"client": "n1", "password": "correct horse"}`+"\n")
	r.follow(page, "Rotate it", "the pool rolls it out")
	has("battery staple")
	r.follow(page, "A bad value", "Halted", "[secret]", "secret set")
	n.Await(phase.RolledBack)
	has("battery staple")
	r.follow(page, "A bad value", "1/1 nodes")
	r.Type(secretStores)
	r.follow(page, "From sops")
	has("from-sops")
	r.follow(page, "From Vault")
	has("from-vault")
	r.follow(page, "Delete it", "deleted")
	has(rig.Absent)
}
