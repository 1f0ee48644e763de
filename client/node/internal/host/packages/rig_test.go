//go:build realhost

package packages

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/internal/testrepo"
)

const (
	insideVariable = "LOCKSTEP_PACKAGES_INSIDE"
	storeDir       = host.StateDir + "/packages"
)

type (
	pkg     = testrepo.Package
	request = host.PackageRequest
	texts   = map[string]string
)

var (
	apts   = []string{"apt", "apt2"}
	dnfs   = []string{"dnf", "dnf5"}
	all    = slices.Concat(apts, dnfs)
	images = cmp.Or(os.Getenv("LOCKSTEP_IMAGES"), "/var/cache/lockstep-test")
	patch  = request{Upgrade: &host.Upgrade{}}
)

// some are those on which a slow test runs. A short run leaves out apt 2, and dnf 4, which is slow to start. Either changes
// packages with the same code as its sibling.
func some() []string {
	if testing.Short() {
		return []string{"apt", "dnf5"}
	}
	return all
}

// machine is a booted container, seen from inside, with a mirror on its loopback.
type machine struct {
	host.Packages
	t        *testing.T
	ctx      context.Context
	rpm      bool
	repo     *testrepo.Repository
	mirror   *httptest.Server
	requests atomic.Int32
	tree     tree
}

// on runs the test again in a new container for each of some package managers, and there calls body.
func on(t *testing.T, managers []string, body func(m *machine)) {
	t.Parallel()
	for _, name := range managers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if os.Getenv(insideVariable) == "" {
				boot(t, name).test()
			} else {
				body(newMachine(t, name))
			}
		})
	}
}

type container struct {
	t     *testing.T
	dir   string
	ended chan struct{}
}

func boot(t *testing.T, manager string) *container {
	image := "debian-" + cmp.Or(map[string]string{"apt2": "12", "dnf5": "14"}[manager], os.Getenv("LOCKSTEP_DEBIAN"), "13")
	if _, err := os.Stat(filepath.Join(images, image, "stamp")); err != nil {
		t.Fatalf("test/realhost/run builds the image that this test needs: %v", err)
	}
	c := &container{t: t, dir: t.TempDir(), ended: make(chan struct{})}
	self, err := os.Executable()
	must(t, err)
	must(t, os.MkdirAll(c.dir+"/up/srv", 0o755))
	must(t, exec.Command("cp", self, c.dir+"/up/srv/test").Run())
	must(t, exec.Command("cp", "-r", filepath.Join(images, image, "mirror"), filepath.Join(images, image, "mirror-upgrades"), c.dir+"/up/srv").Run())
	cmd := exec.Command("../../../../../test/realhost/boot-container", c.dir, "packages")
	cmd.Env = append(os.Environ(), "IMAGE="+image, "LOCKSTEP_IMAGES="+images)
	must(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(c.ended)
	}()
	t.Cleanup(func() {
		eventually(t, "the container is off", func() bool {
			if pid, err := strconv.Atoi(c.leader()); err == nil {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
			return c.off()
		})
	})
	eventually(t, "the container has booted", func() bool {
		state, _ := c.command("systemctl", "is-system-running", "--wait").Output()
		return string(state) == "running\n" || string(state) == "degraded\n"
	})
	return c
}

func (c *container) off() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

func (c *container) leader() string {
	parent, _ := os.ReadFile(c.dir + "/nspawn.pid")
	out, _ := exec.Command("pgrep", "--exact", "--parent", strings.TrimSpace(string(parent)), "systemd").Output()
	return cmp.Or(strings.TrimSpace(string(out)), "none")
}

func (c *container) command(args ...string) *exec.Cmd {
	// A shell forks in nsenter's place, since nsenter stops itself when a shutdown stops its child.
	cmd := exec.Command("nsenter", append([]string{"--all", "--no-fork", "--target", c.leader(), "/bin/sh", "-c", `"$@"; exit`, "sh"}, args...)...)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin", "HOME=/root", insideVariable + "=1"}
	return cmd
}

func (c *container) test() {
	name := c.t.Name()
	out, err := c.command("/srv/test", "-test.v", "-test.timeout=10m", "-test.run=^"+strings.ReplaceAll(name, "/", "$/^")+"$").CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--- PASS: "+name) {
		c.t.Fatalf("in the container: %v\n%s", err, out)
	}
}

func newMachine(t *testing.T, manager string) *machine {
	m := &machine{t: t, ctx: t.Context(), rpm: slices.Contains(dnfs, manager), repo: testrepo.New(t, "/srv/repo"), tree: tree{}}
	m.mirror = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.requests.Add(1)
		http.FileServer(http.Dir("/srv")).ServeHTTP(w, r)
	}))
	t.Cleanup(m.mirror.Close)
	if m.rpm {
		m.sh("rm /etc/os-release; printf 'ID=fedora\nVERSION_ID=9\n' >/etc/os-release")
		m.write("/etc/yum.repos.d/test.repo", "[test]\nname=test\ngpgcheck=0\nbaseurl="+m.mirror.URL+"/repo\n")
	} else {
		m.write("/etc/apt/sources.list", "deb [trusted=yes] "+m.mirror.URL+"/repo ./\n")
		m.write("/etc/apt/apt.conf.d/retries", `Acquire::Retries "0";`)
	}
	m.restart()
	if m.Name() != strings.TrimSuffix(manager, "2") {
		t.Fatalf("the manager is %s", m.Name())
	}
	return m
}

// restart forgets all that a daemon has in memory.
func (m *machine) restart() {
	var err error
	m.Packages, err = Open(host.StateDir)
	must(m.t, err)
}

// tree is the machine's files, with some changed.
type tree map[string]string

func (t tree) List(dir string) []string {
	names := driver.Machine{}.List(dir)
	for name := range t {
		if path.Dir(name) == dir {
			names = append(names, path.Base(name))
		}
	}
	return names
}

func (t tree) Text(ctx context.Context, name string) (string, error) {
	if text, ok := t[name]; ok {
		return text, nil
	}
	return driver.Machine{}.Text(ctx, name)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came true that %s", what)
		}
	}
}

func (m *machine) sh(script string) string {
	m.t.Helper()
	out, err := exec.Command("bash", "-ec", script).CombinedOutput()
	if err != nil {
		m.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (m *machine) same(what, got, want string) {
	m.t.Helper()
	if got != want {
		m.t.Fatalf("%s:\ngot:\n%s\nwant:\n%s", what, got, want)
	}
}

func (m *machine) want(script, want string) {
	m.t.Helper()
	m.same(script, m.sh(script), want)
}

func (m *machine) write(name, text string) {
	m.t.Helper()
	must(m.t, os.MkdirAll(filepath.Dir(name), 0o755))
	must(m.t, os.WriteFile(name, []byte(text), 0o644))
}

// either returns the first for apt, and the second for dnf.
func (m *machine) either(deb, rpm string) string {
	if m.rpm {
		return rpm
	}
	return deb
}

// p is a package with one file, which has its version.
func p(name, version string, depends ...string) pkg {
	return pkg{Name: name, Version: version, Depends: depends, Files: texts{"/usr/share/t/" + name: version}}
}

func (m *machine) build(repo *testrepo.Repository, packages ...pkg) []string {
	m.t.Helper()
	if m.rpm {
		return repo.RPMs(packages...)
	}
	return repo.Debs(packages...)
}

func (m *machine) publish(packages ...pkg) []string {
	m.t.Helper()
	return m.build(m.repo, packages...)
}

// preinstall installs packages as someone did before Lockstep. Only an rpm stays in the mirror, since a deb can be rebuilt.
func (m *machine) preinstall(packages ...pkg) {
	m.t.Helper()
	m.sh(m.either("dpkg -i ", "rpm -U ") + strings.Join(m.publish(packages...), " "))
	if !m.rpm {
		m.sh("rm /srv/repo/*.deb")
		m.publish()
	}
}

func (m *machine) hold(name, version string) {
	m.t.Helper()
	switch m.Name() {
	case "apt":
		m.sh("apt-mark hold " + name)
	case "dnf":
		m.write("/etc/dnf/plugins/versionlock.conf", "[main]\nenabled = 1\nlocklist = /etc/dnf/plugins/versionlock.list\n")
		m.write("/etc/dnf/plugins/versionlock.list", "# A comment.\n"+name+"-0:"+version+".*\n")
	default:
		m.sh("dnf5 --disable-repo='*' versionlock add " + name)
	}
}

func (m *machine) markAutomatic(name string) {
	m.t.Helper()
	m.sh(map[string]string{"apt": "apt-mark auto ", "dnf": "dnf --disablerepo='*' mark remove ",
		"dnf5": "dnf5 -y --disable-repo='*' mark dependency "}[m.Name()] + name)
}

func spell(r host.Release) string {
	if r.Automatic {
		return r.Version + "a"
	}
	return r.Version
}

// summary is such as "app 1-1>2-1, lib >1-1a", in which an a marks what is automatic.
func summary(t host.Transaction) string {
	var changes []string
	for _, c := range t.Changes {
		changes = append(changes, fmt.Sprintf("%s %s>%s", c.Name, spell(c.Before), spell(c.After)))
	}
	return strings.Join(changes, ", ")
}

func (m *machine) resolves(r request, want string) {
	m.t.Helper()
	t, err := m.Resolve(m.ctx, r, m.tree)
	must(m.t, err)
	m.same("the transaction", summary(t), want)
}

func (m *machine) fetch(r request, want string) host.Transaction {
	m.t.Helper()
	t, err := m.Fetch(m.ctx, r, m.tree)
	must(m.t, err)
	m.same("the transaction", summary(t), want)
	return t
}

func (m *machine) apply(t host.Transaction) {
	m.t.Helper()
	must(m.t, m.Apply(m.ctx, t))
	m.want("ls /usr/sbin | grep policy-rc.d. || true", "")
}

func (m *machine) change(r request, want string) host.Transaction {
	m.t.Helper()
	t := m.fetch(r, want)
	must(m.t, m.Verify(m.ctx, t))
	m.apply(t)
	return t
}

func (m *machine) fails(err error, words string) {
	m.t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		m.t.Fatalf("got %v, want an error with %q", err, words)
	}
}

func (m *machine) refuses(r request, words string) {
	m.t.Helper()
	_, err := m.Fetch(m.ctx, r, m.tree)
	m.fails(err, words)
}

func install(specs ...string) request {
	r := request{Install: texts{}}
	for _, spec := range specs {
		name, version, _ := strings.Cut(spec, "=")
		r.Install[name] = version
	}
	return r
}

// picture is all that a rollback must put back.
func (m *machine) picture() string {
	m.t.Helper()
	installed, err := m.Installed(m.ctx)
	must(m.t, err)
	var home []string
	for _, p := range installed {
		if strings.HasSuffix(p.Version, "-1") && len(p.Version) == 3 {
			home = append(home, fmt.Sprintln(p))
		}
	}
	return strings.Join(home, "") + m.sh(`find /etc/t /usr/share/t ! -type d -printf '%p %m %U %l ' -exec sh -c 'cat "$0"; echo' {} \; 2>/dev/null | sort
`+m.either(`dpkg --audit; dpkg-query -Wf '${Conffiles}\n' | grep /etc/t/ || true`, "rpm -qa | sort"))
}

// await waits for a file.
func (m *machine) await(name string) {
	m.t.Helper()
	eventually(m.t, name+" is there", func() bool { _, err := os.Stat(name); return err == nil })
}

// background starts an Apply, and returns a function that waits for it.
func (m *machine) background(ctx context.Context, t host.Transaction) func() error {
	result := make(chan error, 1)
	packages := m.Packages
	go func() { result <- packages.Apply(ctx, t) }()
	return func() error { return <-result }
}

// gated is a script that stops, once, if there is a file /run/stop-at-NAME, for as long as there is a file /run/stopped.
func gated(name string) string {
	return "if mv /run/stop-at-" + name + " /run/stopped 2>/dev/null; then while [ -e /run/stopped ]; do sleep 0.05; done; fi\n" +
		"echo " + name + " >>/var/tmp/ran"
}

// lockDatabase holds the lock as another program would.
func (m *machine) lockDatabase() (unlock func()) {
	m.t.Helper()
	cmd := exec.Command("perl", "-MFcntl", "-e",
		`open(F, ">>", $ARGV[0]); $l = pack("s x62", F_WRLCK); fcntl(F, F_SETLKW, $l) or die; open(G, ">/run/locked"); sleep`,
		m.either("/var/lib/dpkg/lock-frontend", "/var/lib/rpm/.rpm.lock"))
	must(m.t, cmd.Start())
	m.await("/run/locked")
	return func() {
		_, _, _ = cmd.Process.Kill(), cmd.Wait(), os.Remove("/run/locked")
	}
}
