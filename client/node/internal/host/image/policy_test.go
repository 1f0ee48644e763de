package image

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const (
	acceptAnything = `[{"type": "insecureAcceptAnything"}]`
	signed         = `[{"type": "sigstoreSigned", "keyPath": "` + fleetKey + `", "signedIdentity": {"type": "matchRepository"}}]`
	fleetKey       = "/etc/pki/fleet.pub"
	attachments    = registriesDir + "/fleet.yaml"
)

func policyWith(otherwise, scopes string) string {
	return fmt.Sprintf(`{"default": %s, "transports": {"docker": {%s}}}`, otherwise, scopes)
}

// planned has the texts of files, none of which is on the disk yet.
type planned map[string]string

func plannedRule(policy, key string) planned {
	return planned{policyFile: policy, fleetKey: key, attachments: "default-docker: {use-sigstore-attachments: true}\n"}
}

func (p planned) Read(_ context.Context, name string) ([]byte, error) {
	if text, found := p[name]; found {
		return []byte(text), nil
	}
	return nil, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
}

func (p planned) List(_ context.Context, dir string) (names []string, _ error) {
	for name := range p {
		if path.Dir(name) == dir {
			names = append(names, path.Base(name))
		}
	}
	return append(names, "removed.yaml"), nil
}

// pullPlain pulls for a machine that has no policy.
func pullPlain(ctx context.Context, l *Loader, s host.System) error {
	s.Files = planned{}
	return l.Pull(ctx, s)
}

func (h standInHost) sign(image, key string) {
	h.edit(func(w *world) {
		entry := w.Registry[image]
		entry.SignedBy = key
		w.Registry[image] = entry
	})
}

func TestARuleThatComesWithItsImageIsEnforced(t *testing.T) {
	for program := range managerKinds {
		t.Run(program, func(t *testing.T) {
			h, files := newStandInHost(t, program, newOSTree), plannedRule(policyWith(acceptAnything, `"`+osName+`": `+signed), "fleet")
			pull := func() error {
				return h.daemon().Pull(t.Context(), host.System{OS: &host.Deployment{Image: secondOS}, Files: files})
			}
			h.refused(pull(), "no skopeo")
			h.install("skopeo")
			h.refused(pull(), "rejected by policy")
			h.sign(secondUntagged, "other")
			h.refused(pull(), "rejected by policy")
			h.edit(func(w *world) { w.Proxy = "0.2.5" }) // It opens any image.
			h.refused(pull(), "no skopeo")
			h.same("downloads", h.world().Downloads)

			h.edit(func(w *world) { w.Proxy = "" })
			h.sign(secondUntagged, "fleet")
			h.must(pull())
			delete(files, fleetKey)
			h.refused(pull(), fleetKey)
		})
	}
}

func TestTheExtensionsImageIsCheckedAndTheBootedOneIsNot(t *testing.T) {
	h := newStandInHost(t, "rpm-ostree", newOSTree)
	h.install("skopeo")
	next := host.System{
		OS:    &host.Deployment{Image: firstOS, Extensions: []string{"usbguard"}, ExtensionsImage: someExtensions},
		Files: plannedRule(policyWith(signed, ""), "fleet"),
	}
	h.refused(h.daemon().Pull(t.Context(), next), someExtensions)
	h.sign(someExtensions, "fleet")
	h.must(h.daemon().Pull(t.Context(), next))
}

func TestTheNarrowestScopeDecides(t *testing.T) {
	for _, c := range []struct {
		image, scope string
		applies      bool
	}{
		{secondOS, secondUntagged, true},
		{secondOS, osName, true},
		{secondOS, "registry.example:5000/fleet", true},
		{secondOS, "registry.example:5000", true},
		{secondOS, "*.example", true},
		{secondOS, "registry.example:5000/fleet/app", false},
		{secondOS, "registry.example", false},
		{"fleet/os@sha256:0", "docker.io/fleet", true},
		{"index.docker.io/os@sha256:0", "docker.io/library/os", true},
	} {
		rule, err := ruleFor([]byte(policyWith(signed, `"": `+acceptAnything+`, "`+c.scope+`": `+signed)), c.image)
		if err != nil || rule[0].restricts() != c.applies {
			t.Errorf("with a rule for %s, that of %s is %v, %v", c.scope, c.image, rule, err)
		}
	}
}

const coreOSDropIn = "systemd/system/rpm-ostreed.service.d/coreos-containers-policy.conf"

// bindPolicy gives rpm-ostreed a policy of its own, as Fedora CoreOS does.
func (h standInHost) bindPolicy() {
	h.must(h.world().write("usr/lib/"+coreOSDropIn, "[Service]\nBindReadOnlyPaths=/usr/lib/coreos/policy.json:/etc/containers/policy.json\n"))
}

func TestTheToolThatIsReportedIsTheOneThatIsUsed(t *testing.T) {
	h := newHostWithBoth(t)
	h.bindPolicy()
	tools := func() []string {
		forOS, _ := h.daemon().programFor(&host.Deployment{Image: secondOS})
		forArguments, _ := h.daemon().programFor(nil)
		return []string{h.daemon().Name, string(forOS), string(forArguments)}
	}
	h.same("tools", tools(), strings.Fields("rpm-ostree rpm-ostree rpm-ostree")...)
	mask := h.world().path("etc/" + coreOSDropIn)
	h.must(os.MkdirAll(path.Dir(mask), 0o755))
	h.must(os.Symlink(os.DevNull, mask))
	h.same("tools", tools(), strings.Fields("bootc bootc bootc")...)
}
