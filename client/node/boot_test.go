package node

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const newFile = `config: {ignition: {version: 3.4.0}, storage: {files: [{path: /etc/release, contents: {source: "data:,new"}}]}}`

func text(path string) string {
	data, _ := os.ReadFile(path) // One that is not there is empty.
	return strings.TrimSpace(string(data))
}

// panicky is a boot loader whose trial boots never come up.
type panicky struct {
	host.Loader
	tries *atomic.Int32
}

func (p panicky) Try(context.Context, host.System) error { p.tries.Add(1); return nil }
func (p panicky) FellBack(context.Context) (bool, error) { return true, nil }

func TestArgumentsThatPanicGetOneTrial(t *testing.T) {
	t.Parallel()
	f, root := startFleet(t), t.TempDir()
	f.apply(t, document("MachineConfig", "a", "worker", "kernelArguments: [bad], "+newFile))
	var tries atomic.Int32
	events := f.runUntil(t, root, phase.RolledBack, func(h *host.Host) { h.Loader = panicky{h.Loader, &tries} })
	if got := events[len(events)-2].GetMessage(); tries.Load() != 1 || !strings.Contains(got, "fell back") || text(root+"/etc/release") != "" {
		t.Errorf("after %d tries Failed says %q, and the file is %q", tries.Load(), got, text(root+"/etc/release"))
	}
}

// cutShort is a machine that loses power once, as the daemon looks at its trial boot.
type cutShort struct {
	host.Systemd
	cut func()
}

func (c cutShort) Booting(context.Context) (bool, error) { c.cut(); return false, nil }

func TestATrialThatCameUpAndLostPowerIsMadeAgain(t *testing.T) {
	t.Parallel()
	f, root := startFleet(t), t.TempDir()
	f.apply(t, document("MachineConfig", "a", "worker", "kernelArguments: [good], "+newFile))
	ctx, stop := context.WithCancel(t.Context())
	d := newDaemon(Config{Servers: []string{f.address}, Token: f.token, Name: "n", Root: root, Sandbox: true})
	open := d.openHost
	d.openHost = func(ctx context.Context, root string) (host.Host, error) {
		h, err := open(ctx, root)
		h.Systemd = cutShort{h.Systemd, stop}
		return h, err
	}
	d.openJournal = func(dir string) (*journal.Journal, error) {
		j, err := journal.Open(dir)
		save := j.Save
		j.Save = func(data []byte) error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return save(data)
		}
		return j, err
	}
	must(t, d.run(ctx))
	must(t, os.WriteFile(root+"/proc/cmdline", []byte("root=LABEL=root rw\n"), 0o644))
	must(t, os.WriteFile(root+"/proc/sys/kernel/random/boot_id", []byte("after the cut\n"), 0o644))

	events := f.runUntil(t, root, phase.Done, func(*host.Host) {})
	if slices.ContainsFunc(events, func(e *pb.Event) bool { return e.GetPhase() == phase.Failed }) || text(root+"/proc/cmdline") != "root=LABEL=root rw good" {
		t.Errorf("it booted %q, after %v", text(root+"/proc/cmdline"), events)
	}
}

// forgetful is an OS that loses the first deployment which it is to boot, as after a power cut late in the shutdown.
type forgetful struct {
	host.Loader
	lost *atomic.Bool
}

func (l forgetful) Try(ctx context.Context, s host.System) error {
	if !l.lost.Swap(true) {
		return l.Stage(ctx, s)
	}
	return l.Loader.Try(ctx, s)
}

// watched looks at the machine just before each reboot.
type watched struct {
	host.Boot
	note func()
}

func (w watched) Reboot(ctx context.Context) error { w.note(); return w.Boot.Reboot(ctx) }

func TestFilesFollowTheOSThatReallyBooted(t *testing.T) {
	t.Parallel()
	f, root := startFleet(t), t.TempDir()
	f.apply(t, document("MachineConfig", "a", "worker", "osImageURL: new@sha256:"+digest+", "+newFile))
	var lost atomic.Bool
	var seen []string
	note := func() { seen = append(seen, text(root + "/run/os-image")[:3]+"/"+text(root+"/etc/release")) }
	f.runUntil(t, root, phase.Done, func(h *host.Host) { h.Loader, h.Boot = forgetful{h.Loader, &lost}, watched{h.Boot, note} })
	note()
	// The first reboot loses the deployment, the second follows the repair, and the third arrives.
	if want := []string{"san/", "san/", "san/", "new/new"}; !slices.Equal(seen, want) {
		t.Errorf("before each reboot and at the end, the OS and the file were %q, want %q", seen, want)
	}
}

type withZincati struct{ host.Loader }

func (withZincati) Updaters(context.Context) ([]host.Updater, error) {
	return []host.Updater{{Unit: "zincati.service"}}, nil
}

func TestAnotherUpdaterBlocksTheNodeUnlessTheConfigMasksIt(t *testing.T) {
	t.Parallel()
	f, root := startFleet(t), t.TempDir()
	f.apply(t, document("MachineConfig", "a", "worker", "osImageURL: new@sha256:"+digest))
	ctx, stop := context.WithCancel(t.Context())
	d, ended := newDaemon(Config{Servers: []string{f.address}, Token: f.token, Name: "n", Root: root, Sandbox: true}), make(chan error)
	open := d.openHost
	d.openHost = func(ctx context.Context, root string) (host.Host, error) {
		h, err := open(ctx, root)
		h.Loader = withZincati{h.Loader}
		return h, err
	}
	go func() { ended <- d.run(ctx) }()
	for resp, err := range f.WatchNodes(ctx, nil) {
		if must(t, err); len(resp.GetNodes()) > 0 && strings.Contains(resp.GetNodes()[0].GetMessage(), "zincati.service updates it too") {
			break
		}
	}
	stop()
	must(t, <-ended)
	f.apply(t, document("MachineConfig", "b", "worker", "config: {ignition: {version: 3.4.0}, systemd: {units: [{name: zincati.service, mask: true}]}}"))
	f.runUntil(t, root, phase.Done, func(h *host.Host) { h.Loader = withZincati{h.Loader} })
}
