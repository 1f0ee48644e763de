package image

import (
	"fmt"
	"os"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const (
	acceptAnything = `[{"type": "insecureAcceptAnything"}]`
	signed         = `[{"type": "sigstoreSigned", "keyPath": "/etc/pki/fleet.pub"}]`
)

// coreOSPolicy has the shape of Fedora CoreOS's: one repository must be signed, and any other is accepted.
var coreOSPolicy = policyWith(`[{"type": "reject"}]`, `"": `+acceptAnything+`, "vendor.example/os": `+signed)

func policyWith(otherwise, scopes string) string {
	return fmt.Sprintf(`{"default": %s, "transports": {"docker": {%s}}}`, otherwise, scopes)
}

func TestARuleThatRPMOSTreeWouldNotSeeBlocksTheNode(t *testing.T) {
	for name, c := range map[string]struct {
		policy  string
		blocked bool
	}{
		"no rule":            {policyWith(acceptAnything, ""), false},
		"another repository": {policyWith(acceptAnything, `"registry.example:5000/fleet/app": `+signed), false},
		"the service's own":  {coreOSPolicy, false},
		"an exception":       {policyWith(signed, `"registry.example:5000": `+signed+`, "`+osName+`": `+acceptAnything), false},
		"the digest":         {policyWith(acceptAnything, `"`+secondUntagged+`": [{"type": "reject"}]`), true},
		"the repository":     {policyWith(acceptAnything, `"`+osName+`": `+signed), true},
		"the namespace":      {policyWith(acceptAnything, `"registry.example:5000/fleet": `+signed), true},
		"the registry":       {policyWith(acceptAnything, `"registry.example:5000": `+signed), true},
		"the domain":         {policyWith(acceptAnything, `"*.example": `+signed), true},
		"every registry":     {policyWith(acceptAnything, `"": `+signed), true},
		"the default":        {policyWith(signed, ""), true},
	} {
		t.Run(name, func(t *testing.T) {
			h, next := newStandInHost(t, "rpm-ostree", newOSTree), host.System{OS: &host.Deployment{Image: secondOS}}
			h.must(h.world().write("etc/containers/policy.json", c.policy))
			h.bindPolicy(coreOSPolicy)
			if c.blocked {
				h.refused(h.daemon().Pull(t.Context(), next), "coreos-containers-policy.conf")
				h.same("downloads", h.world().Downloads)
				h.must(os.RemoveAll(h.world().path("proc"))) // That is the remedy.
			}
			h.must(h.daemon().Pull(t.Context(), next))
		})
	}
}
