package image

import (
	"os"
	"path/filepath"
	"regexp"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
)

// program is one that can manage a host's deployments.
type program string

const (
	ostreeProgram    program = "ostree"
	rpmOSTreeProgram program = "rpm-ostree"
	bootcProgram     program = "bootc"
)

func (p program) installed() bool { return tool.Has(string(p)) }

func (p program) manager(root string) manager {
	switch p {
	case rpmOSTreeProgram:
		return newRPMOSTree(root)
	case bootcProgram:
		return newBootc(root)
	default:
		return plain{root}
	}
}

func hasBothPrograms() bool { return bootcProgram.installed() && rpmOSTreeProgram.installed() }

// manager returns that of the change that is under way, or else that of the booted deployment. It only reads the disk.
//
// A change keeps its manager because its two deployments may not call for the same: once the last extension is gone the host
// is one for bootc, which cannot go back to the deployment that had it.
func (l *Loader) manager() manager {
	n, _ := l.load() // Each step that needs the notes reports that they cannot be read.
	if n.Manager != "" && n.Manager.installed() {
		return n.Manager.manager(l.root)
	}
	return bootedProgram(l.root).manager(l.root)
}

// bootedProgram prefers bootc, since rpm-ostree ignores an image's own kernel arguments and its bound images.
func bootedProgram(root string) program {
	switch {
	case bootcProgram.installed() && (!rpmOSTreeProgram.installed() || beyondBootc(root) == ""):
		return bootcProgram
	case rpmOSTreeProgram.installed():
		return rpmOSTreeProgram
	default:
		return ostreeProgram
	}
}

// programFor chooses for a new change. If it passes over an installed bootc, it says why.
func (l *Loader) programFor(want *host.Deployment) (chosen program, why string) {
	if want == nil || !hasBothPrograms() {
		return bootedProgram(l.root), ""
	}
	switch why := beyondBootc(l.root); {
	case why != "":
		return rpmOSTreeProgram, why
	case len(want.Extensions) > 0 || want.KernelType != "":
		return rpmOSTreeProgram, "the config has extensions or a kernelType"
	case commitName.MatchString(want.Image):
		return rpmOSTreeProgram, "the config names an ostree commit"
	}
	return bootcProgram, ""
}

var (
	// localChanges are the groups of an origin for which bootc calls a deployment incompatible.
	localChanges    = regexp.MustCompile(`(?m)^\[(rpmostree|packages|overrides|modules)\]`)
	containerOrigin = regexp.MustCompile(`(?m)^container-image-reference=(.*)`)
	bindsPolicy     = regexp.MustCompile(`(?m)^\s*Bind\w*Paths\s*=.*:/etc/containers/policy\.json`)
)

// beyondBootc says why bootc could not update the booted deployment, or nothing if it could.
func beyondBootc(root string) string {
	dir, err := bootedDir(root)
	if err != nil {
		return err.Error()
	}
	origin, err := os.ReadFile(dir + ".origin")
	reference := containerOrigin.FindSubmatch(origin)
	switch {
	case err != nil:
		return err.Error()
	case localChanges.Match(origin):
		return "it has layered packages or other local changes"
	case reference == nil:
		return "it did not boot from a container image"
	}
	if check := parseContainerReference(string(reference[1])).check; check != checkLeniently && check != checkByPolicy {
		return "it checks its images with an ostree remote's keys"
	}
	if hasServicePolicy(root) { // bootc would not check the signatures that such a policy asks for.
		return "rpm-ostreed has a policy.json of its own"
	}
	return ""
}

// hasServicePolicy says whether a drop-in mounts another file over policy.json for rpm-ostreed, as Fedora CoreOS's does.
func hasServicePolicy(root string) bool {
	dropIns := map[string]string{}
	for _, dir := range []string{"usr/lib", "run", "etc"} { // Of two with one name, the later counts.
		files, _ := filepath.Glob(filepath.Join(root, dir, "systemd/system/rpm-ostreed.service.d/*.conf"))
		for _, file := range files {
			dropIns[filepath.Base(file)] = file
		}
	}
	for _, file := range dropIns {
		if text, _ := os.ReadFile(file); bindsPolicy.Match(text) { // systemd, too, passes over one that it cannot read.
			return true
		}
	}
	return false
}
