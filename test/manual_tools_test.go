//go:build external

package test

import (
	"os"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/manual"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// gh stands in for GitHub's command: a pull request that has one comment.
const gh = `gh() {
	case "$*" in
	"pr comment 7 --body-file "*) cp "$5" comment ;;
	"pr view 7 --json comments") jq -Rs '{comments: [{author: {login: "bot"}, body: .}]}' comment ;;
	*) return 1 ;;
	esac
}`

// TestTheManualWithOtherTools runs the blocks that need the real grpcurl, curl or jq, word for word but for their addresses.
func TestTheManualWithOtherTools(t *testing.T) {
	t.Parallel()
	e := newEndpoint(t)
	f, ignition := e.Fleet, strings.TrimSuffix(strings.TrimPrefix(e.url, "https://"), "/config")
	n := f.Join(1)[0]
	term := manual.NewTerminal(t, f.Path("data"), strings.NewReplacer("127.0.0.1:7443", f.Address, "lockstep.example.com:7444", ignition),
		"PATH="+rig.BinDir(t)+":"+os.Getenv("PATH"), "LOCKSTEP_CONFIG="+f.Path("data/admin.yaml"), "TOKEN="+f.Token, "PULL_REQUEST=7", "BOT_LOGIN=bot")
	r := reader{term, t, manual.Read(t, manual.OtherTools)}

	rig.Write(t, f.Path("data/chrony.yaml"), rig.Config("chrony", rig.Files("/etc/chrony.conf", "rtcsync\n")), 0o600)
	r.follow("docs/sdk.md", "Other languages", `"name": "master"`, `"tally"`, `"created"`)
	f.Settle()
	rig.Equal(t, "the file", n.Read("/etc/chrony.conf"), "rtcsync\n")
	r.follow("docs/reference/first-boot.md", "The endpoint", `"version":"3.5.0"`, "/etc/chrony.conf")

	rig.Write(t, f.Path("data/configs/a.yaml"), rig.Config("a", rig.Files("/etc/nmstate/openshift/a", "merged")), 0o600)
	r.follow("docs/reference/plans.md", "JSON", "true")
	r.Type(gh)
	const page, heading = "docs/roll-out.md", "Plan on a pull request, apply on merge"
	r.follow(page, heading)
	rig.Contains(t, r.Type("cat comment"), "/etc/nmstate/openshift/a")
	r.follow(page, heading)
	rig.Equal(t, "the merged file", n.Read("/etc/nmstate/openshift/a"), "merged")
	rig.Contains(t, r.Type("("+r.blocks.Next(page, heading)+") || echo exit $?"), "exit 1") // The plan is stale now.
}
