package node

import (
	"context"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/sandbox"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// runUntil runs a daemon on a sandbox that edit may spoil, until the node has a phase on record for the workers' target.
func (f *fleet) runUntil(t *testing.T, root string, last pb.Phase, edit func(*host.Host)) (events []*pb.Event) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() {
		d := newDaemon(Config{Servers: []string{f.address}, Token: f.token, Name: "n", Root: root, Sandbox: true})
		d.openHost = func(_ context.Context, root string) (host.Host, error) {
			machine, err := sandbox.Open(root)
			edit(&machine)
			return machine, err
		}
		if err := d.run(ctx); err != nil {
			t.Error(err)
		}
	})
	pools, err := f.Pools(ctx, &pb.ListPoolsRequest{Name: "worker"})
	must(t, err)
	for resp, err := range f.WatchEvents(ctx, nil) {
		must(t, err)
		for _, e := range resp.GetEvents() {
			if events = append(events, e); e.GetPhase() == last && e.GetConfig() == pools[0].GetTarget() {
				return events
			}
		}
	}
	return nil
}

type noCRIO struct{ host.Systemd }

func (noCRIO) Reload(context.Context, string) error { return errors.New("there is no crio.service") }

func TestAServiceThatNeverReloadsDoesNotHoldTheRollbackForEver(t *testing.T) {
	t.Parallel()
	f, root := startFleet(t), t.TempDir()
	f.apply(t, document("MachineConfigPool", "worker", "worker", `rollout: {healthTimeout: 500ms},
  machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: worker}}, nodeSelector: {matchLabels: {node-role.kubernetes.io/worker: ""}}`),
		document("MachineConfig", "a", "worker", `config: {ignition: {version: 3.4.0}, storage: {files: [{path: /etc/containers/policy.json, contents: {source: "data:,x"}}]}}`))
	events := f.runUntil(t, root, phase.RolledBack, func(h *host.Host) { h.Systemd = noCRIO{h.Systemd} })
	if got := events[len(events)-2].GetMessage(); got != "there is no crio.service" {
		t.Errorf("Failed says %q", got)
	}
	if _, err := os.Stat(root + "/etc/containers"); err == nil {
		t.Error("the file is still there")
	}
}

type deafLoader struct{ host.Loader }

func (deafLoader) Try(context.Context, host.System) error { return nil }

func TestArgumentsThatNeverArriveFailAfterABoundedNumberOfReboots(t *testing.T) {
	t.Parallel()
	f, root := startFleet(t), t.TempDir()
	f.apply(t, document("MachineConfig", "a", "worker", "kernelArguments: [wanted=secret]"))
	events := f.runUntil(t, root, phase.RolledBack, func(h *host.Host) { h.Loader = deafLoader{h.Loader} })
	if got := events[len(events)-2].GetMessage(); !strings.HasSuffix(got, `(missing: "wanted")`) {
		t.Errorf("Failed says %q", got)
	}
	log, err := os.ReadFile(root + "/var/log/sandbox.log")
	if must(t, err); string(log) != strings.Repeat("reboot\n", 3) {
		t.Errorf("want three tries, and no reboot to roll back what never ran, got:\n%s", log)
	}
}

func TestAnExpiredCertificateIsRenewedWithTheKey(t *testing.T) {
	t.Parallel()
	f, root := startFleet(t), t.TempDir()
	f.runUntil(t, root, phase.Done, func(*host.Host) {})
	load := func() (*identity, *x509.Certificate) {
		id, err := loadIdentity(filepath.Join(root, stateDir))
		must(t, err)
		cert, err := pki.ParseCertificate([]byte(id.Certificate))
		must(t, err)
		return id, cert
	}
	// The daemon looks only at the dates, so any CA will do for the old certificate.
	id, cert := load()
	longAgo := time.Now().AddDate(-2, 0, 0)
	certificate, key, err := pki.NewAuthority(longAgo)
	must(t, err)
	ca, err := pki.LoadAuthority(certificate, key)
	must(t, err)
	expired, err := ca.IssueNode("n", nil, cert.PublicKey, longAgo)
	must(t, err)
	id.Certificate, f.token = string(pki.EncodeCertificate(expired)), ""
	must(t, id.save())

	f.apply(t, document("MachineConfig", "a", "worker", "kernelArguments: [a]"))
	f.runUntil(t, root, phase.Done, func(*host.Host) {})
	if _, cert = load(); pki.Due(cert, time.Now()) {
		t.Errorf("the certificate ends on %s", cert.NotAfter)
	}
}
