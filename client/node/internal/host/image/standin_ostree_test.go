package image

// Follows ostreedev/ostree: ot-admin-builtin-deploy.c at 003cb99c, ot-admin-builtin-lock-finalization.c at 12cbb3dd,
// ostree-sysroot-deploy.c with soft reboots (2025), and the help text of 2022.7.

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

const (
	worldLockFile = "run/ostree/staged-deployment-locked"
	oldOSTree     = "2022.7"
	newOSTree     = "2025.6"
)

var ostreeStandIn = map[string]standInCommand{
	"--version": {run: func(w *world, _ call) error {
		fmt.Printf("libostree:\n Version: '%s'\n Features:\n  - systemd\n", w.OSTree)
		return nil
	}},
	"refs": {run: func(w *world, _ call) error {
		for ref, commit := range w.Refs {
			if slices.Contains(w.Cached, commit) {
				fmt.Println(ref)
			}
		}
		return nil
	}},
	"ls": {operands: 2, run: func(w *world, c call) error {
		if c.operands[1] == "/usr/lib/bootc/bound-images.d" {
			if w.Commits[w.base(c.operands[0])].Bound == "" {
				return errors.New("inspecting the path: No such file or directory: /usr/lib/bootc")
			}
			fmt.Printf("d00755 0 0      0 %s\nl00777 0 0      0 %[1]s/a.image -> ../../../share/containers/systemd/a.image\n", c.operands[1])
			return nil
		}
		text, err := w.imageArguments(c.operands[0])
		if err == nil {
			fmt.Printf("d00755 0 0      0 %s\n-00644 0 0 %6d %[1]s/10-image.toml\n", c.operands[1], len(text))
		}
		return err
	}},
	"cat": {operands: 2, run: func(w *world, c call) error {
		if c.operands[1] == "/usr/share/containers/systemd/a.image" {
			fmt.Printf("[Image]\nImage=%s\n", w.Commits[w.base(c.operands[0])].Bound)
			return nil
		}
		if c.operands[1] != "/usr/lib/bootc/kargs.d/10-image.toml" {
			return errors.New("opening the file: No such file or directory")
		}
		text, err := w.imageArguments(c.operands[0])
		fmt.Print(text)
		return err
	}},
	"admin status": {run: (*world).ostreeStatus},
	"admin deploy": {"--stage --origin-file= --karg-none --karg-append=", 1, (*world).ostreeDeploy},
	"admin undeploy": {operands: 1, run: func(w *world, c call) error {
		index, err := w.index(c)
		if err != nil || index == w.booted() {
			return errors.Join(err, errors.New("cannot undeploy that"))
		}
		return w.drop(index)
	}},
	"admin set-default": {operands: 1, run: func(w *world, c call) error {
		if w.OSTree == oldOSTree {
			return w.misuse("ostree admin set-default")
		}
		index, err := w.index(c)
		if err == nil {
			w.moveFirst(index)
		}
		return err
	}},
	"admin lock-finalization": {flags: "--unlock", run: func(w *world, c call) error {
		switch {
		case w.OSTree == oldOSTree:
			return w.misuse("ostree admin lock-finalization")
		case !w.Deployments[0].Staged:
			return errors.New("nothing is staged")
		case w.Deployments[0].Locked != c.has("--unlock"):
			return nil
		}
		if w.Deployments[0].Locked = !c.has("--unlock"); c.has("--unlock") {
			return os.RemoveAll(w.path(worldLockFile))
		}
		return w.write(worldLockFile, "")
	}},
}

// base returns the commit of the image that a commit or a ref was made from.
func (w *world) base(revision string) string {
	commit := cmp.Or(w.Refs[revision], revision)
	if at := slices.IndexFunc(w.Deployments, func(d worldDeployment) bool { return d.Commit == commit }); at >= 0 {
		commit = w.Deployments[at].Base
	}
	return commit
}

// imageArguments returns the one file in kargs.d of a commit or a ref.
func (w *world) imageArguments(revision string) (string, error) {
	commit := w.base(revision)
	switch arguments := w.Commits[commit].Arguments; {
	case !slices.Contains(w.Cached, commit):
		return "", errors.New("no such metadata object")
	case arguments == nil:
		return "", errors.New("inspecting the path: No such file or directory: /usr/lib/bootc")
	default:
		return "# Built as " + commit + "\nkargs = " + string(encoded(arguments)), nil
	}
}

func (w *world) index(c call) (int, error) {
	index, err := strconv.Atoi(c.operands[0])
	if err != nil || index >= len(w.Deployments) {
		return 0, errors.New("no such index")
	}
	return index, nil
}

func (w *world) ostreeStatus(call) error {
	for _, d := range w.Deployments {
		mark, note := " ", ""
		if d.Booted {
			mark = "*"
		} else if d.Staged {
			note = " (staged)"
		}
		fmt.Printf("%s %s %s%s\n    origin refspec: %s\n", mark, d.stateroot(), d.id(), note, d.Refspec)
	}
	return nil
}

func (w *world) ostreeDeploy(c call) error {
	refspec := c.operands[0]
	commit := refspec[strings.Index(refspec, ":")+1:]
	if !c.has("--stage") {
		return w.misuse("ostree admin deploy, to boot at once")
	}
	if !slices.Contains(w.Cached, commit) {
		return errors.New("no such commit")
	}
	d := worldDeployment{Commit: commit, Base: commit, Refspec: refspec}
	if c.has("--origin-file") {
		origin, err := os.ReadFile(c.value("--origin-file"))
		if err != nil {
			return err
		}
		switch key, value, _ := strings.Cut(strings.TrimSpace(string(origin)), "="); key {
		case "[origin]\nrefspec":
			d.Refspec = value
		case "[origin]\ncontainer-image-reference":
			d.Refspec, d.Reference = "", value
		default:
			return w.misuse("the origin " + string(origin))
		}
	}
	if !c.has("--karg-none") {
		d.Arguments = w.Deployments[w.booted()].Arguments
	}
	d.Arguments = slices.Concat(d.Arguments, c.flags["--karg-append"])
	return w.stage(d)
}

func (d worldDeployment) stateroot() string { return cmp.Or(d.Stateroot, "default") }

func worldDirectory(d worldDeployment) string {
	return "sysroot/ostree/deploy/" + d.stateroot() + "/deploy/" + d.id()
}

// checkOut gives a deployment the next free serial, and its files.
func (w *world) checkOut(d *worldDeployment) error {
	d.Serial = 0
	for _, other := range w.Deployments {
		if other.Commit == d.Commit {
			d.Serial = max(d.Serial, other.Serial+1)
		}
	}
	origin := "refspec=" + d.Refspec
	if d.Reference != "" {
		origin = "container-image-reference=" + d.Reference
	}
	if len(d.Packages) > 0 {
		origin += "\n\n[packages]\nrequested=" + strings.Join(d.Packages, ";") + ";"
	}
	if d.Pinned {
		origin += "\n\n[libostree-transient]\npinned=true"
	}
	directory := worldDirectory(*d)
	err := errors.Join(w.write(directory+".origin", "[origin]\n"+origin+"\n"), os.MkdirAll(w.path(directory+"/etc"), 0o755))
	if text := w.Commits[d.Base].Root; text != "" {
		err = errors.Join(err, w.write(directory+"/usr/lib/ostree/prepare-root.conf", text))
	}
	return err
}

// stage replaces the staged deployment, and so loses the lock file where ostree is recent.
func (w *world) stage(d worldDeployment) error {
	d.Booted, d.Staged = false, true
	err := w.checkOut(&d)
	if w.Deployments[0].Staged {
		err = errors.Join(err, w.drop(0))
	}
	w.Deployments = slices.Insert(w.Deployments, 0, d)
	w.Exposed = w.Exposed || !w.locked()
	return err
}

func (w *world) drop(index int) error {
	d := w.Deployments[index]
	w.Deployments = slices.Delete(w.Deployments, index, index+1)
	err := errors.Join(os.RemoveAll(w.path(worldDirectory(d))), os.Remove(w.path(worldDirectory(d)+".origin")))
	if d.Staged && w.OSTree != oldOSTree {
		err = errors.Join(err, os.RemoveAll(w.path(worldLockFile)))
	}
	return err
}

func (w *world) locked() bool { return w.Deployments[0].Locked || w.exists(worldLockFile) }

// finalize writes the staged deployment's boot entry, unless it is locked. Beside it stay the booted deployment, the
// pinned ones and those of other stateroots.
func (w *world) finalize() (err error) {
	if !w.Deployments[0].Staged || w.locked() {
		return nil
	}
	w.Deployments[0].Staged = false
	for i := len(w.Deployments) - 1; i > 0; i-- {
		if d := w.Deployments[i]; !d.Booted && !d.Pinned && d.Stateroot == "" {
			err = errors.Join(err, w.drop(i))
		}
	}
	return err
}

// reboot shuts down cleanly, and boots the entry with this index.
func (w *world) reboot(index int) error {
	err := w.finalize()
	if w.Deployments[0].Staged {
		err = errors.Join(err, w.drop(0))
	}
	for i := range w.Deployments {
		w.Deployments[i].Booted = i == index
	}
	return errors.Join(err, os.RemoveAll(w.path("run")))
}

// words splits kernel arguments as this ostree does.
func (w *world) words(arguments []string) []string {
	if w.OSTree == oldOSTree {
		return strings.Fields(strings.Join(arguments, " "))
	}
	return slices.Clone(arguments)
}

// writeBoot makes the root look as ostree leaves it: /etc is the booted deployment's, and each deployment that is not
// staged has a boot entry, the first with the highest number.
//
// The images share one kernel and have no version. So, as in deployment_bootconfigs_equal, /boot/loader is made anew only
// if the number of entries or one's command line changes. Otherwise only the links to the deployments change.
func (w *world) writeBoot() (err error) {
	const links = "sysroot/ostree/boot.1"
	var entries []string
	for _, d := range w.Deployments {
		if !d.Staged {
			entries = append(entries, strings.Join(d.Arguments, " "))
		}
	}
	if !slices.Equal(entries, w.Entries) {
		w.Entries, err = entries, os.RemoveAll(w.path("boot/loader"))
	}
	err = errors.Join(err,
		os.RemoveAll(w.path("etc")), os.Symlink(worldDirectory(w.Deployments[w.booted()])+"/etc", w.path("etc")),
		os.RemoveAll(w.path(links)), os.MkdirAll(w.path(links), 0o755),
		w.write("run/ostree-booted", ""))
	for i, d := range w.Deployments {
		if number := len(w.Deployments) - i; !d.Staged {
			entry := fmt.Sprintf("version %d\nlinux /vmlinuz\noptions %s ostree=/ostree/boot.1/%[1]d\n", number, strings.Join(d.Arguments, " "))
			err = errors.Join(err, w.write(fmt.Sprintf("boot/loader/entries/ostree-%d.conf", number), entry),
				os.Symlink("../../../"+worldDirectory(d), w.path(links+"/"+strconv.Itoa(number))))
		}
	}
	return err
}
