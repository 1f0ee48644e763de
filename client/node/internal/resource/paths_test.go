package resource_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var core = host.Owner{UID: 1000, GID: 1000}

func TestAFileThatTheOSShippedComesBack(t *testing.T) {
	r := newRig(t)
	r.put("/etc/containers/policy.json", host.Info{Mode: 0o4750, Owner: core, Target: "shipped"})
	r.take(files(file("/etc/containers/policy.json", "one")))
	r.want("/etc/containers/policy.json", "0644 0:0 one")
	r.take(files(file("/etc/containers/policy.json", "two")))
	r.take("")
	r.want("/etc/containers/policy.json", "4750 1000:1000 shipped")
}

func TestAnEarlierVersionOfItsOwnIsNotTakenForAnOriginal(t *testing.T) {
	r := newRig(t)
	before := r.tree()
	r.take(files(file("/etc/new/deep/file", "A")))
	r.take(files(file("/etc/new/deep/file", "B", "mode: 0600", "user: {name: core}", "group: {id: 4}")))
	r.want("/etc/new/deep/file", "0600 1000:4 B", "/etc/new", "0755 0:0 directory")
	r.take("")
	r.same("once both are removed", before)
}

func TestAMachineThatMatchesIsAdoptedAndKeepsItsFile(t *testing.T) {
	r := newRig(t)
	r.file("/etc/a", "same")
	// "same", gzipped: the disk is compared with the decoded bytes.
	p := r.take(files(`{path: /etc/a, contents: {compression: gzip, source: "data:;base64,H4sIAAAAAAACAytOzE0FAETxUPwEAAAA"}}`))
	if p.Cost != pb.Cost_COST_UNCHANGED {
		t.Errorf("adopting costs %s", p.Cost)
	}
	r.take(files(file("/etc/a", "other")))
	r.take("")
	r.want("/etc/a", "0644 0:0 same")
}

func TestAppendingAddsNothingTwice(t *testing.T) {
	r := newRig(t)
	r.put("/etc/hosts", host.Info{Mode: 0o600, Owner: core, Target: "own;"})
	r.take(files(`{path: /etc/hosts, append: [{source: "data:,one;"}]}`, `{path: /etc/fresh, append: [{source: "data:,x"}]}`))
	r.want("/etc/hosts", "0600 1000:1000 own;one;", "/etc/fresh", "0644 0:0 x")
	r.take(files(`{path: /etc/hosts, append: [{source: "data:,one;"}, {source: "data:,two;"}]}`))
	r.want("/etc/hosts", "0600 1000:1000 own;one;two;", "/etc/fresh", "")
	r.take("")
	r.want("/etc/hosts", "0600 1000:1000 own;")
}

func TestAFileWithNoSourceKeepsWhatTheMachineWritesToIt(t *testing.T) {
	r := newRig(t)
	r.file("/var/app.log", "first")
	modes := files("{path: /var/app.log, mode: 0600}", "{path: /var/flag}", "{path: /var/used}")
	r.take(modes)
	r.want("/var/app.log", "0600 0:0 first", "/var/flag", "0644 0:0 ")
	r.must(os.WriteFile(r.root+"/var/app.log", []byte("later"), 0))
	r.must(os.WriteFile(r.root+"/var/used", []byte("data"), 0))
	if p := r.take(modes); p.Cost != pb.Cost_COST_UNCHANGED {
		t.Errorf("the machine's own writes cost %s", p.Cost)
	}
	r.take(files(file("/var/app.log", "ours")))
	r.want("/var/flag", "", "/var/used", "0644 0:0 data")
	r.take(files("{path: /var/app.log, mode: 0600}"))
	r.want("/var/app.log", "0600 0:0 later")
	r.take("")
	r.want("/var/app.log", "0644 0:0 later")
}

func TestAnExistingPathKeepsWhatTheConfigDoesNotGive(t *testing.T) {
	r := newRig(t)
	r.put("/etc/secret", host.Info{Mode: 0o600, Owner: core, Target: "x"})
	r.put("/scratch", host.Info{Kind: host.Directory, Mode: 0o1777, Owner: core})
	r.take("storage: {files: [{path: /etc/secret, user: {name: root}}], directories: [{path: /scratch, group: {id: 0}}, {path: /new}]}")
	r.want("/etc/secret", "0600 0:1000 x", "/scratch", "1777 1000:0 directory", "/new", "0755 0:0 directory")
}

func TestDirectoriesAndLinks(t *testing.T) {
	r := newRig(t)
	r.put("/etc/resolv.conf", host.Info{Kind: host.Symlink, Target: "../run/stub"})
	r.put("/srv", host.Info{Kind: host.Directory, Mode: 0o750})
	r.file("/etc/localtime", "UTC")
	storage := func(text string) string {
		return fmt.Sprintf(`storage: {files: [%s, %s], directories: [{path: /srv, mode: 0700, user: {name: core}}, {path: /data}],
		  links: [{path: /etc/localtime, target: /usr/share/zone}, {path: /etc/twin, target: /etc/resolv.conf, hard: true}]}`,
			file("/etc/resolv.conf", text), file("/data/file", "x"))
	}
	r.take(strings.ReplaceAll(storage("one"), "\t", " "))
	r.want("/etc/resolv.conf", "0644 0:0 one", "/run/stub", "", "/etc/localtime", "-> /usr/share/zone", "/srv", "0700 1000:0 directory")
	r.take(strings.ReplaceAll(storage("two"), "\t", " "))
	if r.want("/etc/twin", "0644 0:0 two"); !r.Files.Same("/etc/twin", "/etc/resolv.conf") {
		t.Error("the hard link did not follow its target")
	}
	r.file("/data/theirs", "precious")
	r.take("")
	r.want("/etc/resolv.conf", "-> ../run/stub", "/etc/localtime", "0644 0:0 UTC", "/srv", "0750 0:0 directory", "/etc/twin", "",
		"/data/file", "", "/data/theirs", "0644 0:0 precious")
}

func TestWhatCannotBeWrittenIsFoundInThePlan(t *testing.T) {
	r := newRig(t)
	r.file("/home/core/test", "a file")
	r.file("/etc/dir/inside", "x")
	r.must(syscall.Mkfifo(r.root+"/etc/pipe", 0o600))
	r.put("/etc/loop", host.Info{Kind: host.Symlink, Target: "loop"})
	r.put("/etc/state", host.Info{Kind: host.Symlink, Target: "/var/lib/lockstep"})
	r.blocked(files(file("/home/core/test/test", "x")), "/home/core/test is a file")
	r.blocked(files(file("/etc/dir", "x")), "/etc/dir is a directory with something in it")
	r.put("/etc/latin", host.Info{Kind: host.Symlink, Target: "caf\xe9"})
	r.blocked(files(file("/etc/latin", "x")), "not UTF-8")
	r.blocked(files(file("/etc/pipe", "x")), "a pipe")
	r.blocked(files(file("/etc/loop/x", "x")), "form a loop")
	r.blocked(files(file("/etc/state/journal.json", "x")), "which a config may not change")
	r.blocked(files(file("/etc/a", "x", "user: {name: nobody-here}")), "there is no user nobody-here")
	r.blocked("storage: {links: [{path: /etc/a, target: /etc/none, hard: true}]}", "not a regular file")
	r.blocked("passwd: {users: [{name: new}]}, "+files(file("/etc/group", "x")), "also writes /etc/group")
	r.blocked("passwd: {users: [{name: core, groups: [none]}]}", "there is no group none")
}

func TestLinksAreFollowedOnlyInsideTheRootAndOnlyIfRootMadeThem(t *testing.T) {
	r := newRig(t)
	outside := t.TempDir()
	r.put("/usr/local", host.Info{Kind: host.Symlink, Target: "../var/usrlocal"})
	r.put("/opt", host.Info{Kind: host.Symlink, Target: "../../../../../.." + outside})
	r.take(files(file("/usr/local/bin/tool", "x"), file("/opt/app", "y")))
	r.want("/var/usrlocal/bin/tool", "0644 0:0 x", "/usr/local", "-> ../var/usrlocal", outside+"/app", "0644 0:0 y")
	if p := r.take(files(file("/var/usrlocal/bin/tool", "x"), file("/opt/app", "y"))); p.Cost != pb.Cost_COST_UNCHANGED {
		t.Errorf("another name for the same path costs %s", p.Cost)
	}
	r.blocked(files(file("/usr/local/a", "x"), file("/var/usrlocal/a", "y")), "the same path on this machine")

	r.put("/home/core/planted", host.Info{Kind: host.Symlink, Owner: core, Target: "/etc"})
	r.put("/home/core/moved", host.Info{Kind: host.Symlink, Target: "/etc"})
	r.blocked(files(file("/home/core/planted/x", "x")), "someone other than root can change /home/core/planted")
	r.blocked(files(file("/home/core/moved/x", "x")), "someone other than root can change /home/core")

	// A link that appears between the plan and the switch leads nowhere either.
	r.put("/home/core/dir", host.Info{Kind: host.Directory, Mode: 0o755, Owner: core})
	p, err := r.plan(files(file("/home/core/dir/x", "x")))
	r.must(err)
	r.must(os.Remove(r.root + "/home/core/dir"))
	r.must(os.Symlink(outside, r.root+"/home/core/dir"))
	if err := r.Apply(t.Context(), p); err == nil {
		t.Error("it wrote through the link")
	}
	if entries, _ := os.ReadDir(outside); len(entries) > 0 {
		t.Errorf("it wrote %s outside the root", entries[0].Name())
	}
}

func TestWhatAKilledWriteLeftBehindIsRemoved(t *testing.T) {
	r := newRig(t)
	before := r.tree()
	p, err := r.plan(files(file("/etc/new/a", "x")))
	r.must(err)
	r.must(os.MkdirAll(r.root+"/etc/new", 0o755))
	r.must(os.WriteFile(r.root+"/etc/new/.lockstep-new-X", []byte("half"), 0o600))
	r.must(r.Apply(t.Context(), p.Reverse()))
	r.same("after the rollback", before)
}

func TestADamagedBlobNeverReachesTheMachine(t *testing.T) {
	r := newRig(t)
	r.file("/etc/a", "old")
	before := r.tree()
	p, err := r.plan(files(file("/etc/a", "new")))
	r.must(err)
	r.must(r.Blobs.Keep(nil))
	if err := r.Apply(t.Context(), p); err == nil {
		t.Error("it applied a plan whose contents are lost")
	}
	r.same("after the failed write", before)
}

func TestAnUndoDoesAllThatItCan(t *testing.T) {
	r := newRig(t)
	r.file("/etc/app", "by hand")
	r.file("/etc/lost/conf", "old")
	r.file("/etc/network", "works")
	p, err := r.plan("storage: {directories: [{path: /etc/app}], files: [" + file("/etc/lost/conf", "new") + ", " + file("/etc/network", "cut") + "]}")
	r.must(err)
	r.must(os.Mkdir(r.root+"/etc/"+host.ScratchPrefix, 0o755))
	r.must(r.Apply(t.Context(), p))
	r.file("/etc/app/state", "written meanwhile")
	r.must(os.RemoveAll(r.root + "/etc/lost"))
	r.file("/etc/lost", "in the way")

	if err := r.Apply(t.Context(), p.Reverse()); err == nil || !strings.Contains(err.Error(), "/etc/lost/conf") {
		t.Errorf("got %v, want an error about /etc/lost/conf", err)
	}
	r.want("/etc/app", "0644 0:0 by hand", "/etc/network", "0644 0:0 works")
	if aside, _ := filepath.Glob(r.root + "/etc/app.lockstep-*/state"); len(aside) != 1 {
		t.Error("what was in the way is lost")
	}
}

func TestWhatTheMachineWroteToAnEmptyFileBecomesItsOriginal(t *testing.T) {
	r := newRig(t)
	r.take(files("{path: /etc/s}"))
	r.file("/etc/s", "data;")
	r.take(files(`{path: /etc/s, append: [{source: "data:,more"}]}`))
	r.want("/etc/s", "0644 0:0 data;more")
	r.take("")
	r.want("/etc/s", "0644 0:0 data;")
}

func TestADirectoryThatWasMovedBehindALinkIsFollowed(t *testing.T) {
	r := newRig(t)
	r.take(files(file("/data/a", "one")))
	r.must(os.Rename(r.root+"/data", r.root+"/disk"))
	r.put("/data", host.Info{Kind: host.Symlink, Target: "disk"})
	r.take(files(file("/data/a", "two")))
	r.want("/data", "-> disk", "/disk/a", "0644 0:0 two")
}
