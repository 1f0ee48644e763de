package pathwatch

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/long"
)

// inNamespaces runs a test in a process with users and mounts of its own, where it may mount, and lower inotify's limits.
func inNamespaces(t *testing.T, test func()) {
	const inside = "LOCKSTEP_TEST_IN_NAMESPACES"
	if os.Getenv(inside) != "" {
		test()
		return
	}
	unshared := func(program string, args ...string) ([]byte, error) {
		cmd := exec.Command(program, args...)
		cmd.Env = append(os.Environ(), inside+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		return cmd.CombinedOutput()
	}
	if out, err := unshared("mount", "-t", "tmpfs", "tmpfs", t.TempDir()); err != nil {
		long.Lacks(t, fmt.Sprintf("this machine allows no mount in a user namespace: %v %s", err, out))
	}
	out, err := unshared(os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$")
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatal(errors.Join(err, errors.New(string(out))))
	}
}

func TestMountsAreFollowed(t *testing.T) {
	const a, both = "/etc/app/a", "/etc/app/a /etc/app/b"
	inNamespaces(t, func() {
		play(t, map[string][]step{
			"over a directory": {
				{"mount -t tmpfs tmpfs etc/app", both}, {"true", ""}, {"echo 1 >etc/app/a", a}, {"umount etc/app", both}, {"echo 2 >etc/app/a", a},
			},
			"over a file": {{"mount --bind etc/other etc/app/a", a}, {"echo 1 >etc/other", a}, {"umount etc/app/a", a}, {"echo 2 >etc/other", ""}},
			"elsewhere":   {{"mkdir mnt; mount -t tmpfs tmpfs mnt", ""}, {"umount mnt", ""}},
			"of a kind that may change with no event": {
				{"mount -t devpts devpts etc/app", both}, {"true", both}, {"umount etc/app", both}, {"true", ""},
			},
		})
	})
}

// setLimit sets one of the limits of the test's own user namespace.
func setLimit(t *testing.T, name, value string) {
	must(t, os.WriteFile("/proc/sys/user/"+name, []byte(value), 0))
}

func TestWithNoInstanceEveryPathIsPolled(t *testing.T) {
	inNamespaces(t, func() {
		synctest.Test(t, func(t *testing.T) {
			setLimit(t, "max_inotify_instances", "0")
			r := newTree(t)
			r.expect(everyPath)
			if said := r.logs.String(); strings.Count(said, "fs.inotify.max_user_instances") != 1 {
				t.Errorf("the log says %q", said)
			}
			setLimit(t, "max_inotify_instances", "1")
			r.expect(everyPath)
			r.expect("")
		})
	})
}

func TestAPathWithNoWatchIsPolled(t *testing.T) {
	inNamespaces(t, func() {
		synctest.Test(t, func(t *testing.T) {
			setLimit(t, "max_inotify_watches", "3")
			r := newTree(t)
			r.sh("echo 1 | tee etc/app/a etc/app/b etc/c etc/gone; ln -sfn c etc/link")
			changed := r.Changed()
			for _, p := range strings.Fields("/etc/app/a /etc/app/b /etc/c /etc/gone /etc/link") {
				if !slices.Contains(changed, p) {
					t.Errorf("%s is not among %v", p, changed)
				}
			}
			if said := r.logs.String(); strings.Count(said, "fs.inotify.max_user_watches") != 1 {
				t.Errorf("the log says %q", said)
			}
			setLimit(t, "max_inotify_watches", "100")
			time.Sleep(RescanEvery)
			r.expect(everyPath)
			r.expect("")
		})
	})
}
