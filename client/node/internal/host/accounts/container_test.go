//go:build realhost

package accounts

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const (
	scratchVariable = "LOCKSTEP_ACCOUNTS_SCRATCH"
	stateDir        = "/var/lib/lockstep"
)

// machine is a throwaway Debian root that the test's process is confined to.
type machine struct {
	host.Accounts
	t *testing.T
}

// inContainer runs the test again in new mount, process and network namespaces, and there calls body on an overlay.
func inContainer(t *testing.T, body func(m machine)) {
	image := filepath.Join(cmp.Or(os.Getenv("LOCKSTEP_IMAGES"), "/var/cache/lockstep-test"), "debian-"+cmp.Or(os.Getenv("LOCKSTEP_DEBIAN"), "13"))
	if _, err := os.Stat(image + "/stamp"); err != nil {
		t.Fatalf("test/realhost/run builds the image that this test needs: %v", err)
	}
	scratch := os.Getenv(scratchVariable)
	if scratch == "" || os.Getpid() != 1 {
		cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.timeout=10m",
			"-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
		cmd.Env = append(os.Environ(), scratchVariable+"="+t.TempDir(), "PATH=/usr/local/sbin:/usr/sbin:/usr/bin")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNET, Unshareflags: unix.CLONE_NEWNS}
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
			t.Fatalf("in the container: %v\n%s", err, out)
		}
		return
	}
	m, root := machine{New(&host.Files{Root: "/", Owners: host.RealOwners{}}, stateDir), t}, scratch+"/root"
	m.must(unix.Mount("tmpfs", scratch, "tmpfs", 0, ""))
	for _, dir := range []string{"/upper", "/work", "/root"} {
		m.must(os.Mkdir(scratch+dir, 0o755))
	}
	m.must(unix.Mount("overlay", root, "overlay", 0, fmt.Sprintf("lowerdir=%s/root,upperdir=%s/upper,workdir=%[2]s/work", image, scratch)))
	m.must(unix.Mount("proc", root+"/proc", "proc", 0, ""))
	m.must(unix.Mount("tmpfs", root+"/dev", "tmpfs", 0, "mode=755"))
	m.must(unix.Mknod(root+"/dev/null", unix.S_IFCHR, int(unix.Mkdev(1, 3))))
	m.must(os.Chmod(root+"/dev/null", 0o666))
	m.must(unix.Chroot(root))
	t.Chdir("/")
	m.must(os.MkdirAll(stateDir, 0o700))
	body(m)
}

func (m machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m machine) sh(script string) string {
	m.t.Helper()
	out, err := exec.CommandContext(m.t.Context(), "bash", "-ec", script).CombinedOutput()
	if err != nil {
		m.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSuffix(string(out), "\n")
}

func (m machine) want(script, want string) {
	m.t.Helper()
	if got := m.sh(script); got != want {
		m.t.Errorf("%s\ngot  %q\nwant %q", script, got, want)
	}
}

func named(name string) host.Account { return host.Account{Name: name} }

// set also checks that Get then reports what was set.
func (m machine) set(account host.Account, settings host.Settings) {
	m.t.Helper()
	m.must(m.Set(m.t.Context(), account, settings))
	now := m.get(account)
	for setting, value := range settings {
		_, membership := setting.Membership()
		if now[setting] != value && (membership || setting == host.Keys || value != "" && value != host.Yes) {
			m.t.Errorf("the %s of %s is %q, want %q", setting, account, now[setting], value)
		}
	}
	if _, astray := now[host.StrayKeys]; astray {
		m.t.Errorf("%s has stray keys", account)
	}
}

func (m machine) get(account host.Account) host.Settings {
	m.t.Helper()
	settings, err := m.Get(m.t.Context(), account)
	m.must(err)
	return settings
}

func (m machine) delete(account host.Account) {
	m.t.Helper()
	if m.must(m.Delete(m.t.Context(), account)); m.get(account) != nil {
		m.t.Errorf("%s still exists", account)
	}
}

func (m machine) wantAnnsKeysAstray() {
	m.t.Helper()
	now := m.get(named("ann"))
	if _, astray := now[host.StrayKeys]; !astray || now[host.Keys] != "" {
		m.t.Errorf("the keys do not count as missing: %q", now)
	}
}

func (m machine) sshd(config string) {
	m.t.Helper()
	m.must(os.WriteFile("/etc/ssh/sshd_config.d/test.conf", []byte(config+"\n"), 0o644))
}
