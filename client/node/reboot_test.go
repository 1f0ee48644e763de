package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/phase"
)

// overtaken is a machine whose first reboot turns out to be a soft one.
type overtaken struct {
	host.Boot
	idFile string
}

func (o overtaken) Reboot(ctx context.Context) error {
	id := text(o.idFile)
	if id != host.KernelID(id) {
		return o.Boot.Reboot(ctx)
	}
	return errors.Join(os.WriteFile(o.idFile, []byte(host.BootID(id, 1)), 0o644), host.ErrRebooted)
}

func TestASoftRebootDoesNotPassForTheRealOne(t *testing.T) {
	t.Parallel()
	f, root := startFleet(t), t.TempDir()
	f.apply(t, document("MachineConfig", "a", "worker", newFile))
	f.runUntil(t, root, phase.Done, func(h *host.Host) { h.Boot = overtaken{h.Boot, root + "/proc/sys/kernel/random/boot_id"} })
	if log := text(root + "/var/log/sandbox.log"); log != "reboot" {
		t.Errorf("want one real reboot, got:\n%s", log)
	}
}

// locked is a machine on which the update brings a program that holds a lock on shutdown for good.
type locked struct {
	host.Boot
	log string
}

func (l locked) Inhibited(context.Context) error {
	if !strings.Contains(text(l.log), "reboot") {
		return nil
	}
	return errors.New("the new service holds a lock")
}

func TestALockHoldsARollbackOnlyForHealthTimeout(t *testing.T) {
	t.Parallel()
	f, root := startFleet(t), t.TempDir()
	f.apply(t, document("MachineConfigPool", "worker", "worker", `rollout: {healthTimeout: 500ms, drainTimeout: 1h},
  machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: worker}}, nodeSelector: {matchLabels: {node-role.kubernetes.io/worker: ""}}`),
		document("MachineConfig", "a", "worker", fmt.Sprintf(`config: {ignition: {version: 3.4.0}, storage: {files: [%s {path: /etc/release}]}}`, failingCheck)))
	log := root + "/var/log/sandbox.log"
	events := f.runUntil(t, root, phase.RolledBack, func(h *host.Host) { h.Boot = locked{h.Boot, log} })
	said := events[len(events)-1].GetMessage()
	if !strings.Contains(said, "it rebooted although the new service holds a lock") || text(log) != "reboot\nreboot" {
		t.Errorf("RolledBack says %q, after:\n%s", said, text(log))
	}
}
