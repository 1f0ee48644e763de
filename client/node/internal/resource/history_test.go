package resource_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/long"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestALinkThatTwoEntriesNameHasOneOwner(t *testing.T) {
	t.Parallel()
	for link, install := range map[string]string{
		"a.target.wants/app.service": "WantedBy=a.target", "a.target.requires/app.service": "RequiredBy=a.target",
		"other.service": "Alias=other.service", "b.target.wants/os.service": "Also=os.service",
	} {
		t.Run(install, func(t *testing.T) {
			t.Parallel()
			r, target := newRig(t), unitDir+"app.service"
			if r.file("/usr/lib/systemd/system/os.service", "[Install]\nWantedBy=b.target\n"); install == "Also=os.service" {
				target = "/usr/lib/systemd/system/os.service"
			}
			start := r.tree()
			unit := `name: app.service, contents: "[Install]\n` + install + `\n"`
			byHand := "storage: {links: [{path: " + unitDir + link + ", target: " + target + "}]}, "
			linked, enabled, both := byHand+units("{"+unit+"}"), units("{enabled: true, "+unit+"}"), byHand+units("{enabled: true, "+unit+"}")
			for _, config := range []string{linked, enabled, linked, enabled, both} {
				r.take(config)
				r.want(unitDir+link, "-> "+target)
			}
			r.take("")
			r.same("with no config", start)
		})
	}
}

func TestExtendedAttributesOutlastAnAppendARollbackAndAReturn(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	xattrs := r.someXattrs()
	if xattrs == "" {
		long.Lacks(t, "the file system of the temporary directory keeps no extended attributes")
	}
	r.put("/etc/app.conf", host.Info{Mode: 0o640, Target: "own", Xattrs: xattrs})
	holds := func(when, text string) {
		t.Helper()
		r.want("/etc/app.conf", "0640 0:0 "+text)
		if got, err := r.Files.Xattrs("/etc/app.conf"); err != nil || got != xattrs {
			t.Errorf("%s, the attributes are %q, %v; want %q", when, got, err, xattrs)
		}
	}
	r.take(files(`{path: /etc/app.conf, append: [{source: "data:,more"}]}`))
	holds("after an append", "ownmore")
	r.failedUpdate(files(file("/etc/app.conf", "other")))
	holds("after a rollback", "ownmore")
	r.take(files(file("/etc/app.conf", "other")))
	r.take("")
	holds("with no config", "own")
}

func TestAnEntryLeavesTheOwnerOfAHomeThatTheSameUpdateMakes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.take("passwd: {users: [{name: ann, uid: 1500}]}, storage: {directories: [{path: /home/ann, mode: 0750}]}")
	r.want("/home/ann", "0750 1500:1500 directory")
}

func TestDirectoriesOnTheWayToAUsersFileInTheirHomeAreTheirs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const anns = "user: {name: ann}, group: {name: ann}"
	r.take("passwd: {users: [{name: ann, uid: 1500}]}, " +
		files(file("/home/ann/.config/app/conf", "", anns), file("/home/ann/roots/conf", ""), file("/srv/ann/conf", "", anns)))
	r.want("/home/ann/.config", "0755 1500:1500 directory", "/home/ann/.config/app", "0755 1500:1500 directory",
		"/home/ann/roots", "0755 0:0 directory", "/srv/ann", "0755 0:0 directory")
}

func TestAccountsAreMadeInTheOrderOfTheirNeeds(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.blocked("passwd: {users: [{name: zoe, uid: 1500}, {name: ann, uid: 1500}]}", "its id 1500 is also that of user ann")
	r.blocked("passwd: {users: [{name: ann, uid: 1000}]}", "its id 1000 is also that of user core")
	r.blocked("passwd: {users: [{name: ann, groups: [nothing]}]}", "there is no group nothing")
	r.take("passwd: {users: [{name: web}, {name: deploy, groups: [web]}]}")
	if settings, err := r.Accounts.Get(t.Context(), host.Account{Name: "deploy"}); err != nil || settings[host.Member("web")] != host.Yes {
		t.Errorf("deploy has %v, %v", settings, err)
	}
}

func TestAUserGetsAHomeBehindALink(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.must(os.Rename(r.root+"/home", r.root+"/var/home"))
	r.put("/home", host.Info{Kind: host.Symlink, Target: "var/home"})
	r.take("passwd: {users: [{name: ann, uid: 1500, sshAuthorizedKeys: [key]}]}")
	r.want("/home", "-> var/home", "/var/home/ann/.ssh/authorized_keys.d/ignition", "0600 1500:1500 key\n")
}

func TestADirectoryThatOverwritesReplacesALink(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.file("/usr/share/app/shipped", "")
	r.put("/etc/app", host.Info{Kind: host.Symlink, Target: "/usr/share/app"})
	start := r.tree()
	r.take("storage: {directories: [{path: /etc/app, mode: 0700, overwrite: true}], files: [" + file("/etc/app/app.conf", "x") + "]}")
	r.want("/etc/app", "0700 0:0 directory", "/etc/app/app.conf", "0644 0:0 x", "/usr/share/app", "0755 0:0 directory", "/usr/share/app/app.conf", "")
	r.take("")
	r.same("with no config", start)
}

func TestTheModeOfAHardLinkedFileCanChange(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, mode := range []string{"0644", "0600"} {
		r.take("storage: {files: [{path: /var/lib/app/state/log, mode: " + mode + "}], links: [{path: /var/lib/app/log, target: /var/lib/app/state/log, hard: true}]}")
		r.want("/var/lib/app/state/log", mode+" 0:0 ", "/var/lib/app/log", mode+" 0:0 ")
	}
}

func TestAHandEditIsLeftAloneOrSaved(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	config := func(text, key string) string {
		return "passwd: {users: [{name: core, sshAuthorizedKeys: [" + key + "]}]}, " + files(file("/etc/app.conf", text))
	}
	r.take(config("one", "a"))
	r.file("/etc/app.conf", "by hand")

	p, err := r.plan(config("one", "b"))
	if r.must(err); p.Cost != pb.Cost_COST_WRITE {
		t.Errorf("a new key costs %s: %s", p.Cost, p.Why)
	}
	r.switchTo(p)
	r.ledger = &p.Ledger
	r.want("/etc/app.conf", "0644 0:0 by hand")

	r.failedUpdate(config("two", "b"))
	r.want("/etc/app.conf", "0644 0:0 by hand")
	r.update(config("two", "b"))
	r.want("/etc/app.conf", "0644 0:0 two")
	saved := r.Saved(time.Unix(1, 0))
	if len(saved) == 0 {
		t.Fatal("no copy was saved")
	}
	if text, err := os.ReadFile(filepath.Join(r.root, saved[0])); err != nil || string(text) != "by hand" {
		t.Errorf("%s holds %q, %v", saved[0], text, err)
	}
}

func TestEveryEditGetsACopyOfItsOwn(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	config := func(text string) string {
		return files(file("/etc/a/b", text), file("/etc/a-b", text), file("/etc/c", text))
	}
	r.take(config("one"))
	r.file("/etc/a/b", "first")
	r.file("/etc/a-b", "second")
	r.put("/etc/c", host.Info{Kind: host.Symlink, Target: "third"})
	r.update(config("two"))
	var copies []string
	for _, saved := range r.Saved(time.Unix(1, 0)) {
		copies = append(copies, r.show(saved))
	}
	for _, edit := range []string{"first", "second", "a link to third\n"} {
		if !slices.ContainsFunc(copies, func(saved string) bool { return strings.HasSuffix(saved, edit) }) {
			t.Errorf("%q is not among %q", edit, copies)
		}
	}
}

func TestAUsersFileGainsNoRightsFromAConfig(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.put("/home/core/tool", host.Info{Mode: 0o4755, Owner: core})
	r.take(files("{path: /home/core/tool, user: {name: root}}"))
	r.want("/home/core/tool", "0755 0:1000 ")

	r.put("/etc/secret", host.Info{Mode: 0o600, Target: "secret"})
	r.must(r.Files.Hardlink("/home/core/.profile", "/etc/secret"))
	r.blocked(files(`{path: /home/core/.profile, user: {name: core}, append: [{source: "data:,more"}]}`), "it has other hard links")
}

func TestASetuidProgramNeverComesBackWithAnothersContents(t *testing.T) {
	t.Parallel()
	const tool, own = "/usr/bin/tool", "4755 0:0 own"
	for _, grant := range []string{"user: {name: core}", "group: {name: core}, mode: 0775", "mode: 0777"} {
		r, config := newRig(t), files("{path: "+tool+", "+grant+"}")
		r.put(tool, host.Info{Mode: 0o4755, Target: "own"})
		p, err := r.plan(config)
		r.must(err)
		r.switchTo(p)
		r.must(os.WriteFile(r.root+tool, []byte("theirs"), 0))
		r.switchTo(p.Reverse())
		r.Release(p)
		r.want(tool, own)

		r.update(config)
		r.must(os.WriteFile(r.root+tool, []byte("theirs"), 0))
		r.update("")
		r.want(tool, own)

		r.update(config)
		kept, err := os.OpenFile(r.root+tool, os.O_WRONLY, 0)
		r.must(err)
		r.update(files("{path: " + tool + ", mode: 0750}"))
		r.update("")
		_, err = kept.WriteString("late")
		r.must(errors.Join(err, kept.Close()))
		r.want(tool, own)
	}

	t.Log("if someone hands the file over by hand, there is no copy to go back to")
	r := newRig(t)
	r.put(tool, host.Info{Mode: 0o4755, Target: "own"})
	r.update(files("{path: " + tool + ", mode: 0750}"))
	r.put(tool, host.Info{Mode: 0o750, Owner: core, Target: "theirs"})
	r.update("")
	r.want(tool, "0755 0:0 theirs")
}

func TestAFileDoesNotInheritAnACLThatItLacked(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.file("/etc/app/conf", "own")
	if err := unix.Setxattr(r.root+"/etc/app", "system.posix_acl_default", []byte(someACL), 0); err != nil {
		long.Lacks(t, err.Error())
	}
	for _, config := range []string{files(`{path: /etc/app/conf, append: [{source: "data:,more"}]}`), ""} {
		r.take(config)
		if xattrs, err := r.Files.Xattrs("/etc/app/conf"); err != nil || xattrs != "" {
			t.Errorf("with %q, the file has %q, %v", config, xattrs, err)
		}
	}
}

func TestARollbackRemakesADirectoryThatHasGone(t *testing.T) {
	t.Parallel()
	for _, inItsPlace := range []host.Kind{host.Absent, host.Symlink} {
		r := newRig(t)
		r.put("/home/core/app", host.Info{Kind: host.Directory, Mode: 0o750, Owner: core})
		r.file("/home/core/app/conf", "own")
		p, err := r.plan(files(file("/home/core/app/conf", "new")))
		r.must(err)
		r.switchTo(p)
		r.must(os.RemoveAll(r.root + "/home/core/app"))
		if inItsPlace != host.Absent {
			r.put("/home/core/app", host.Info{Kind: inItsPlace, Target: "/etc", Owner: core})
		}
		var labelled []string
		r.Relabel = func(_ context.Context, paths ...string) error {
			labelled = append(labelled, paths...)
			return nil
		}
		r.switchTo(stored(r, p).Reverse())
		r.want("/home/core/app", "0750 1000:1000 directory", "/home/core/app/conf", "0644 0:0 own", "/etc/conf", "")
		if !slices.Contains(labelled, "/home/core/app") {
			t.Errorf("the new directory is not among those that got a label: %q", labelled)
		}
	}
}

func TestARollbackFollowsADirectoryThatRootMovedBehindALink(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.file("/srv/app/conf", "own")
	p, err := r.plan(files(file("/srv/app/conf", "new"), file("/srv/app/extra", "new")))
	r.must(err)
	r.switchTo(p)
	r.must(os.Rename(r.root+"/srv/app", r.root+"/srv/big"))
	r.put("/srv/app", host.Info{Kind: host.Symlink, Target: "big"})
	r.switchTo(stored(r, p).Reverse())
	r.want("/srv/app", "-> big", "/srv/big/conf", "0644 0:0 own", "/srv/big/extra", "")
}

func TestADirectorysModeNeverGoesToAFileInItsPlace(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.put("/home/core/shared", host.Info{Mode: 0o644, Owner: core, Target: "program"})
	if err := r.Files.Mkdir("/home/core/shared", host.Info{Mode: 0o2775}); !errors.Is(err, unix.ENOTDIR) {
		t.Errorf("got %v", err)
	}
	r.want("/home/core/shared", "0644 1000:1000 program")
}

func TestANewOSNeedsNoFileThatTheUpdateLeavesAsItIs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.take(files(file("/data/app/conf", "same"), file("/run/app/conf", "one")))
	spec := r.render(files(file("/data/app/conf", "same"), file("/run/app/conf", "two")))
	spec.OsImage = "other"
	p, err := r.Plan(t.Context(), r.ledger, desired.Of(spec), resource.Options{})
	r.must(err)
	// Early in a boot, a network mount is not there yet, and /run is empty.
	r.must(errors.Join(os.RemoveAll(r.root+"/data/app"), os.RemoveAll(r.root+"/run/app")))
	r.switchTo(stored(r, p))
	r.want("/data/app", "")
}

func TestAnOriginalFollowsItsDirectoryBehindALink(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.file("/data/conf", "own")
	appending := func(text string) string { return files(`{path: /data/conf, append: [{source: "data:,` + text + `"}]}`) }
	r.take(appending("one"))
	r.must(os.Rename(r.root+"/data", r.root+"/disk"))
	r.put("/data", host.Info{Kind: host.Symlink, Target: "disk"})
	r.take(appending("two"))
	r.want("/disk/conf", "0644 0:0 owntwo")
	r.take("")
	r.want("/data", "-> disk", "/disk/conf", "0644 0:0 own")
}

func TestOnOSTreeAnOriginalIsWhatTheBootedImageHas(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.file("/run/ostree-booted", "")
	for _, dir := range []string{"/etc", "/usr/etc"} {
		r.file(dir+"/shipped", "old image")
		r.file(dir+"/edited", "old image")
	}
	r.file("/etc/edited", "by hand")
	r.take(files(file("/etc/moved", "config"), file("/etc/shipped", "config"), file("/etc/edited", "config")))
	for _, name := range []string{"moved", "shipped", "edited"} {
		r.file("/usr/etc/"+name, "new image")
	}
	r.take("")
	r.want("/etc/moved", "0644 0:0 new image", "/etc/shipped", "0644 0:0 new image", "/etc/edited", "0644 0:0 by hand")
}

func TestNoConfigReachesLockstepsOwnUnits(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	start := r.tree()
	r.blocked(files(file(unitDir+"lockstep-.service.d/a.conf", "x")), "what rolls a bad config back")
	r.take(files(file(unitDir+"service.d/a.conf", "x"), file(unitDir+"timer.d/b.conf", "x")))
	r.want(unitDir+"lockstep-node.service.d/a.conf", "-> /dev/null", unitDir+"lockstep-guard.service.d/a.conf", "-> /dev/null",
		unitDir+"lockstep-guard.timer.d/b.conf", "-> /dev/null")
	r.take("")
	r.same("with no config", start)
}
