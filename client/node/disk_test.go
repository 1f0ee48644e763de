package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/sandbox"
	"github.com/lockstep-fleet/lockstep/internal/long"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// inOwnMounts runs a test in a process of its own, whose mounts no one else sees and which end with it.
func inOwnMounts(t *testing.T, test func(*testing.T)) {
	const marker = "LOCKSTEP_OWN_MOUNTS"
	if os.Getenv(marker) != "" {
		test(t)
		return
	}
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	out, err := cmd.CombinedOutput()
	if errors.Is(err, os.ErrPermission) || strings.Contains(string(out), "--- SKIP") {
		long.Lacks(t, fmt.Sprintf("it needs to mount file systems, as root can: %v\n%s", err, out))
	}
	t.Logf("%s", out)
	must(t, err)
}

// smallDisk is a machine's root, with room for an update and little more.
type smallDisk struct {
	host.Owners
	root string
	// left counts down the journal's writes until the disk fills. From then on, whatever is freed is taken at once.
	left atomic.Int64
	full atomic.Bool
}

func newSmallDisk(t *testing.T) *smallDisk {
	d := &smallDisk{root: t.TempDir()}
	must(t, unix.Mount("tmpfs", d.root, "tmpfs", 0, "size=56m,mode=755"))
	t.Cleanup(d.unmount)
	withHooks(t, d.root)
	must(t, os.MkdirAll(d.root+"/var/log", 0o755))
	return d
}

func (d *smallDisk) unmount() { _ = unix.Unmount(d.root, unix.MNT_DETACH) }

func (d *smallDisk) fill() {
	d.full.Store(true)
	if filler, err := os.OpenFile(d.root+"/var/log/filler", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600); err == nil {
		for zeros := make([]byte, 1<<16); err == nil; {
			_, err = filler.Write(zeros)
		}
		_ = filler.Close()
	}
}

func (d *smallDisk) Assign(path string, owner host.Owner) (host.Owner, error) {
	if d.full.Load() {
		d.fill()
	}
	return d.Owners.Assign(path, owner)
}

var proofMember = regexp.MustCompile(`"proof": ?"[^"]*",?`)

// start runs a daemon on the disk, and waits until it has the workers' config.
func (d *smallDisk) start(ctx context.Context, t *testing.T, f *fleet, name string) (stop func()) {
	daemon := newDaemon(Config{Servers: []string{f.address}, Token: f.token, Name: name, Root: d.root, Sandbox: true})
	daemon.openHost = func(_ context.Context, root string) (host.Host, error) {
		machine, err := sandbox.Open(root)
		if err == nil {
			d.Owners, machine.Files.Owners = machine.Files.Owners, d
		}
		return machine, err
	}
	daemon.openJournal = func(dir string) (*journal.Journal, error) {
		j, err := journal.Open(dir)
		if err != nil {
			return nil, err
		}
		save, last := j.Save, ""
		j.Save = func(data []byte) error {
			// A write of the server's proof alone is no point, since how many there are depends on timing.
			state := strings.TrimSpace(proofMember.ReplaceAllString(string(data), ""))
			point := state != last
			if last = state; point && d.left.Add(-1) == 0 || d.full.Load() {
				d.fill()
			}
			return save(data)
		}
		return j, nil
	}
	life, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := daemon.run(life); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	f.attempt(ctx, t, name, "worker")
	return stop
}

// awaitNode waits until what the server says of a node meets a condition.
func (f *fleet) awaitNode(ctx context.Context, t *testing.T, name string, holds func(*pb.Node) bool) (last *pb.Node) {
	t.Helper()
	for ; ; time.Sleep(20 * time.Millisecond) {
		nodes, err := f.Nodes(ctx, &pb.ListNodesRequest{Name: name})
		if err != nil {
			t.Fatalf("%v; the node is %v", err, last)
		} else if last = nodes[0]; holds(last) {
			return last
		}
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// TestADiskThatFillsAnywhereLeavesOneConfig fills the disk at each write of the journal, and never makes room again.
func TestADiskThatFillsAnywhereLeavesOneConfig(t *testing.T) {
	long.Test(t)
	noReboot := strings.Replace(oldSpec, `json, contents: {source: "data:,old"}}`, `json, contents: {source: "data:,new"}}, %s`, 1)
	inOwnMounts(t, func(t *testing.T) {
		for name, spec := range map[string]string{
			"update": fmt.Sprintf(newSpec, ""), "rollback": fmt.Sprintf(newSpec, failingCheck), "update with no reboot": fmt.Sprintf(noReboot, ""),
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				f := startFleet(t)
				f.apply(t, document("MachineConfig", "old", "worker", oldSpec), document("MachineConfig", "new", "new", spec))
				var updated map[string]string
				endings := map[string]int{}
				for point, filled := 0, true; filled && !t.Failed(); point++ {
					node, ctx, d := fmt.Sprint("filled-", point), patient(t), newSmallDisk(t)
					stop := d.start(ctx, t, f, node)
					want := snapshot(t, d.root)
					d.left.Store(int64(point))
					f.ownPool(t, node, name == "rollback")
					ending, said := f.ending(ctx, t, node)
					stop()
					got := snapshot(t, d.root)
					if d.unmount(); point == 0 {
						updated = got
					}
					if ending == "Done" {
						want = updated
					} else if !strings.Contains(said, "space") && (name != "rollback" || !strings.Contains(said, "health.d/no")) {
						t.Errorf("filled at point %d, the node ends in %s, and says only: %s", point, ending, said)
					}
					compare(t, fmt.Sprint("filled at point ", point, ", and ", ending), got, want)
					endings[ending]++
					filled = point == 0 || d.full.Load()
				}
				if t.Logf("endings: %v", endings); endings["RolledBack"] == 0 || (endings["Done"] == 0) != (name == "rollback") {
					t.Error("the points do not cover both the update and its rollback")
				}
			})
		}
	})
}

// ending waits until a node's attempt in its own pool has ended, or it is blocked before it has one.
func (f *fleet) ending(ctx context.Context, t *testing.T, name string) (ending, said string) {
	var events []*pb.Event
	node := f.awaitNode(ctx, t, name, func(n *pb.Node) bool {
		var err error
		events, err = f.Events(ctx, &pb.ListEventsRequest{Node: name, Pool: name})
		return err == nil && (len(events) > 0 || n.GetProblem() == pb.Problem_PROBLEM_BLOCKED)
	})
	if len(events) == 0 {
		return "Blocked", node.GetMessage()
	}
	phases, said := f.attempt(ctx, t, name, name)
	return phases[strings.LastIndex(phases, " ")+1:], said
}

func TestAFullDiskBlocksAndHidesNoDrift(t *testing.T) {
	inOwnMounts(t, func(t *testing.T) {
		f, ctx, d := startFleet(t), patient(t), newSmallDisk(t)
		f.apply(t, document("MachineConfig", "old", "worker", oldSpec), document("MachineConfig", "new", "new", fmt.Sprintf(newSpec, "")))
		d.start(ctx, t, f, "n")
		must(t, os.Chmod(d.root+"/etc/changed", 0o600))
		d.fill()
		f.ownPool(t, "n", false)
		f.awaitNode(ctx, t, "n", func(n *pb.Node) bool {
			return n.GetProblem() == pb.Problem_PROBLEM_BLOCKED && strings.Contains(n.GetMessage(), "space") && len(n.GetDrifted()) == 1
		})
	})
}

func TestACanaryWithAFullDiskStillReportsItsHealth(t *testing.T) {
	inOwnMounts(t, func(t *testing.T) {
		f, ctx, d := startFleet(t), patient(t), newSmallDisk(t)
		must(t, os.MkdirAll(d.root+"/etc/lockstep/hooks/health.d", 0o755))
		must(t, os.WriteFile(d.root+"/etc/lockstep/hooks/health.d/room", []byte("#!/bin/sh\n[ ! -e \"$LOCKSTEP_ROOT/var/log/filler\" ]"), 0o755))
		d.start(ctx, t, f, "canary")
		f.apply(t, document("MachineConfig", "old", "worker", oldSpec), document("MachineConfigPool", "worker", "worker",
			`rollout: {steps: [{nodes: 1, soak: 1h}]}, nodeSelector: {matchLabels: {node-role.kubernetes.io/worker: ""}},
  machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: worker}}`))
		f.awaitNode(ctx, t, "canary", func(n *pb.Node) bool {
			return n.GetPhase() == pb.Phase_PHASE_DONE && len(snapshot(t, d.root)["/etc/changed"]) > 0
		})
		d.fill()
		f.awaitNode(ctx, t, "canary", func(n *pb.Node) bool { return strings.Contains(n.GetUnhealthy(), "health.d/room") })
	})
}

// The mount is one of FUSE's whose server never answers.
func TestAMountThatHangsIsReportedAndRolledBack(t *testing.T) {
	long.Test(t)
	inOwnMounts(t, func(t *testing.T) {
		server, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
		if err != nil {
			long.Lacks(t, err.Error())
		}
		defer func() { _ = server.Close() }()
		f, ctx, d := startFleet(t), patient(t), newSmallDisk(t)
		f.apply(t, document("MachineConfig", "new", "new", `config: {ignition: {version: 3.4.0}, storage: {files: [{path: /etc/new}, {path: /srv/new}]}}`))
		gate := d.root + "/etc/lockstep/hooks/drain.d/wait"
		must(t, errors.Join(os.Mkdir(d.root+"/srv", 0o755), os.WriteFile(gate, []byte("#!/bin/sh\nwhile [ -e $0 ]; do sleep 0.02; done"), 0o755)))
		d.start(ctx, t, f, "n")
		f.ownPool(t, "n", false)
		f.awaitNode(ctx, t, "n", func(n *pb.Node) bool { return n.GetPhase() == pb.Phase_PHASE_GRANTED })
		must(t, unix.Mount("hung", d.root+"/srv", "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", server.Fd())))
		must(t, os.Remove(gate))
		if _, said := f.attempt(ctx, t, "n", "n"); !strings.Contains(said, "the file system at /srv does not answer") {
			t.Errorf("the node says: %s", said)
		}
		for _, path := range []string{"/etc/new", "/drained"} {
			if _, err := os.Stat(d.root + path); err == nil {
				t.Errorf("%s is there", path)
			}
		}
	})
}
