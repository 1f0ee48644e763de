//go:build realhost

package realhost

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// gateway is the tests' own address on the bridge. It exists only in the network namespace that run makes.
const gateway = "10.99.0.1"

// debian is the image that containers boot, unless a test needs another.
var debian = "debian-" + cmp.Or(os.Getenv("LOCKSTEP_DEBIAN"), "13")

const networkFile = "/etc/systemd/network/10-host0.network"

var (
	bridge = sync.OnceValue(func() error {
		// A bridge takes its ports' lowest hardware address unless it has its own, and containers come and go.
		cmd := exec.Command("ip", "-batch", "-")
		cmd.Stdin = strings.NewReader("link add br0 address 02:00:00:00:00:01 type bridge\naddress add " + gateway + "/24 dev br0\nlink set br0 up\n")
		return cmd.Run()
	})
	serial atomic.Int32
)

// bridgeAddress returns an address at which containers can reach a server.
func bridgeAddress(t testing.TB) string {
	image(t, "") // Outside run, the bridge would be the machine's.
	rig.Must(t, bridge())
	return fmt.Sprint(gateway, ":", 7000+serial.Add(1))
}

// container is Debian with systemd as its first process, in a network namespace that is new at each boot.
type container struct {
	*machine
	// dir/up has all that differs from the image.
	dir, address string
	// image is as boot-container takes it. Kill ends the container as a power cut would, but for the page cache.
	image string
	kill  func()
}

func network(address string) string {
	return "[Match]\nName=host0\n[Network]\nAddress=" + address + "/24\nLinkLocalAddressing=no\n"
}

// newContainer prepares one, and does not boot it.
func newContainer(t testing.TB, f *rig.Fleet, name string) *container {
	c := &container{dir: t.TempDir(), image: debian, address: fmt.Sprint("10.99.0.", 1+serial.Add(1))}
	c.machine = &machine{Node: f.Node(name), t: t, shell: func(script string) *exec.Cmd {
		// A shell forks in nsenter's place. nsenter stops itself when a shutdown stops its child, and then never reaps it, so the
		// container could not end.
		cmd := exec.Command("nsenter", "--all", "--no-fork", "--target", c.leader(), "/bin/sh", "-c", `/bin/sh -c "$0"; exit`, script)
		cmd.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
		return cmd
	}}
	rig.Write(t, filepath.Join(c.dir, "up", networkFile), network(c.address), 0o644)
	rig.Write(t, filepath.Join(c.dir, "up/etc/hostname"), name+"\n", 0o644)
	rig.Write(t, filepath.Join(c.dir, "up/etc/systemd/system/multi-user.target.d/network.conf"), "[Unit]\nWants=systemd-networkd.service\n", 0o644)
	return c
}

// leader is the id of its first process, or else one that no process has.
func (c *container) leader() string {
	out, err := exec.Command("pgrep", "--exact", "--parent", strings.TrimSpace(rig.Read(filepath.Join(c.dir, "nspawn.pid"))), "systemd").Output()
	if err != nil {
		return "none"
	}
	return strings.TrimSpace(string(out))
}

func (c *container) boot() {
	c.t.Helper()
	console, err := os.Create(filepath.Join(c.dir, "console.log"))
	rig.Must(c.t, err)
	cmd := exec.Command("./boot-container", c.dir, "c"+strings.TrimPrefix(c.address, "10.99.0."))
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "IMAGE="+c.image), console, console
	rig.Must(c.t, cmd.Start())
	ended := make(chan struct{})
	go func() {
		_, _ = cmd.Wait(), console.Close()
		close(ended)
	}()
	if c.kill == nil {
		c.t.Cleanup(func() {
			if c.logIfFailed(); c.t.Failed() {
				said := rig.Read(console.Name())
				c.t.Logf("the console of %s:\n%s", c.Name, said[max(len(said)-1500, 0):])
			}
			c.kill()
		})
	}
	c.kill = func() {
		rig.Eventually(c.t, c.Name+" is off", func() bool {
			if pid, err := strconv.Atoi(c.leader()); err == nil {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
			select {
			case <-ended:
				return true
			default:
				return false
			}
		})
	}
	c.awaitBoot("")
}

// containers starts a server and some containers, and installs the daemon in each. The workers' pool has short timeouts.
func containers(t testing.TB, count int) (*rig.Fleet, []*container) {
	f := rig.NewFleetAt(t, bridgeAddress(t))
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 20s, confirmTimeout: 15s}"))
	var all []*container
	for i := range count {
		c := newContainer(t, f, fmt.Sprint("n", i+1))
		c.boot()
		c.install(f.Address)
		all = append(all, c)
	}
	return f, all
}
