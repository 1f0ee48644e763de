package test

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/findings"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestANodesFindingsAreBoundedAndShownOnlyByName(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	a := newAgent(t, f, "n1", f.Token)
	a.hello.Capabilities = &pb.Capabilities{PackageManager: "apt", Checked: true}
	for part := range pb.HostPart(50) {
		a.hello.Capabilities.Unusual = append(a.hello.Capabilities.Unusual,
			findings.New(findings.SSHD, findings.Limited, "\x1b[2Jown\nwords"+strings.Repeat("x", 900)), findings.New(100+part, findings.Fatal, "unknown"))
	}
	a.connect()

	shown := f.OK("get", "nodes", "n1")
	rig.Contains(t, shown, `\x1b[2Jown | wordsxxx`, "apt")
	rig.Equal(t, "rows about sshd", strings.Count(shown, "sshd"), 1)
	rig.Equal(t, "it has more than the bound", strings.Contains(shown, strings.Repeat("x", 512)) || strings.Contains(shown, "unknown"), false)
	rig.Equal(t, "a list has them", strings.Contains(f.OK("get", "nodes", "-o", "json"), "SSHD"), false)
	viewed := f.As(f.User("vera", "viewer"), "get", "nodes", "n1", "-o", "json").Stdout
	rig.Contains(t, viewed, "HOST_PART_SSHD", "PART_STATE_LIMITED")
	rig.Equal(t, "a viewer gets the node's words", strings.Contains(viewed, "wordsx"), false)
}
