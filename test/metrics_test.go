package test

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// troubled gives a fleet one of every series. Its worker n1 fails to drain until the gate "budget" is opened.
func troubled(t *testing.T, f *rig.Fleet) *rig.Machine {
	t.Helper()
	f.OK("notify", "add", "down", "http://"+rig.FreeAddress(t))
	n := f.Join(1)[0]
	n.Shut("budget")
	n.Hook("drain", "20-evict", fmt.Sprintf("[ ! -e %s ]", n.Gate("budget")))
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	n.AwaitMessage("the drain is failing")

	token := strings.TrimSpace(f.OK("token", "create", "--label", "node-role.kubernetes.io/master="))
	for name, problem := range map[string]pb.Problem{
		"m1": pb.Problem_PROBLEM_BLOCKED, "m2": pb.Problem_PROBLEM_UNDRAIN_FAILING, "m3": pb.Problem_PROBLEM_ROLLBACK_FAILING,
		"m4": pb.Problem_PROBLEM_POSTPONED, "m5": pb.Problem_PROBLEM_STUCK,
	} {
		_, session := f.Agent(name, token)
		rig.Must(t, session.Report(t.Context(), &pb.Report{Problem: problem, Config: f.Pool("master").GetTarget(), Drifted: []string{"/etc/b"}}))
		session.Close()
	}
	twins := newAgent(t, f, "m6", token)
	keepKnocking(t, twins.copy())
	keepKnocking(t, twins)
	rig.Eventually(t, "two machines are seen", func() bool { return twins.Status().GetTwoMachines() })
	rig.Eventually(t, "a session has ended", func() bool { return len(f.Series("lockstep_sessions_ended_total")) > 0 })
	f.OK("user", "create", "oncall", "--role", "viewer")
	return n
}

func fetch(t *testing.T, url string) string {
	t.Helper()
	resp, err := http.Get(url)
	rig.Must(t, err)
	body, err := io.ReadAll(resp.Body)
	rig.Must(t, errors.Join(err, resp.Body.Close()))
	return string(body)
}

func askMetrics(t *testing.T, f *rig.Fleet) (page string) {
	t.Helper()
	stream, err := f.API.Admin().GetMetrics(t.Context(), &pb.GetMetricsRequest{})
	for err == nil {
		var piece *pb.GetMetricsResponse
		piece, err = stream.Recv()
		page += piece.GetText()
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return page
}

// gauge returns the value of the one series of a metric that has a label, such as `node="n1"`.
func gauge(t *testing.T, f *rig.Fleet, metric, label string) int64 {
	t.Helper()
	series := slices.DeleteFunc(f.Series(metric), func(line string) bool { return !strings.Contains(line, label) })
	rig.Equal(t, "series of "+metric+" with "+label, len(series), 1)
	value, err := strconv.ParseFloat(strings.Fields(series[0])[1], 64)
	rig.Must(t, err)
	return int64(value)
}

func TestOnlyTheLeaderReportsTheFleet(t *testing.T) {
	long.Test(t)
	t.Parallel()
	c := rig.NewCluster(t, 1, 2)
	first, second := c.Servers[0], c.Servers[1]
	troubled(t, second.Fleet)
	const failing = `lockstep_node_drain_failing{node="n1",pool="worker"} 1`
	rig.Equal(t, "the leader's series", first.Series("lockstep_node_drain_failing"), []string{failing})
	ofTheFleet := regexp.MustCompile(`(?m)^lockstep_(pool|node|user|backup|revision|unplaced).*`)
	rig.Equal(t, "the other's series of the fleet", ofTheFleet.FindAllString(fetch(t, "http://"+second.Metrics+"/metrics"), -1), nil)
	rig.Contains(t, askMetrics(t, second.Fleet), failing, "\nlockstep_leader 0\n")

	first.Server.Terminate(promptly)
	rig.Eventually(t, "the other takes over", func() bool { return slices.Equal(second.Series("lockstep_node_drain_failing"), []string{failing}) })

	c.Members[0].Kill()
	second.Server.AwaitLog("lost the lease")
	alone := askMetrics(t, second.Fleet)
	rig.Contains(t, alone, "\nlockstep_store_up 0\n")
	rig.Equal(t, "series of the fleet without etcd", ofTheFleet.FindAllString(alone, -1), nil)
}

func TestAPoolWaitsOnlyWithSomethingToRollOut(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	waits := func(reasons ...string) {
		t.Helper()
		var want []string
		for _, reason := range reasons {
			want = append(want, `lockstep_pool_waiting{pool="worker",reason="`+reason+`"} 1`)
		}
		rig.Eventually(t, fmt.Sprint("the pool waits for ", reasons), func() bool { return slices.Equal(f.Series("lockstep_pool_waiting"), want) })
	}
	f.OK("rollout", "pause", "worker")
	waits()
	rig.Equal(t, "series of a node at rest", strings.Count(askMetrics(t, f), `node="n1"`), 0)

	n.Shut("pre-reboot")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")), rig.Pool("worker", "rollout: {steps: [{nodes: 1, soak: 1h}]}"))
	waits("Paused")
	f.OK("rollout", "resume", "worker")
	n.Await(phase.Staged)
	waits()
	rig.Equal(t, "the start of the phase", gauge(t, f, "lockstep_node_phase_start_time_seconds", `phase="Staged"`), n.Status().GetPhaseTime().GetSeconds())

	f.Agent("n2", f.Token)
	f.OK("rollout", "pause", "worker")
	n.Open("pre-reboot")
	n.Await(phase.Done)
	f.OK("rollout", "resume", "worker")
	waits("Soaking")
	n.Kill()
	waits("NodesOffline")

	stamped := func(release string) string {
		return strings.Replace(rig.Config("of-"+release), "metadata:\n", "metadata:\n  annotations: {lockstep/release: "+release+"}\n", 1)
	}
	f.Apply(stamped("old"), stamped("new"))
	waits("NodesOffline", "ReleaseIncomplete")
}

func TestMetricsGiveTheDatesOfCertificates(t *testing.T) {
	t.Parallel()
	other := rig.NewFleet(t)
	f := rig.NewFleet(t, "--etcd", rig.StartEtcd(t), "--seal-key", other.Path("shared.key"),
		"--cert", other.Path("data/admin.crt"), "--key", other.Path("data/admin.key"))
	read := func(path string) *x509.Certificate {
		cert, err := pki.ParseCertificate([]byte(rig.Read(path)))
		rig.Must(t, err)
		return cert
	}
	const start, expiry = "lockstep_certificate_start_time_seconds", "lockstep_certificate_expiry_time_seconds"
	for name, cert := range map[string]*x509.Certificate{`"ca"`: read(f.Path("data/ca.crt")), `"etcd-client"`: read(other.Path("data/admin.crt"))} {
		rig.Equal(t, "the dates of "+name, []int64{gauge(t, f, start, name), gauge(t, f, expiry, name)}, []int64{cert.NotBefore.Unix(), cert.NotAfter.Unix()})
	}
	days := func(unix int64) time.Duration {
		return time.Until(time.Unix(unix, 0)).Round(24*time.Hour) / (24 * time.Hour)
	}
	rig.Equal(t, "days left of the server's own", days(gauge(t, f, expiry, `"server"`)), 365)
	rig.Must(t, os.Remove(other.Path("data/admin.key")))
	rig.Equal(t, "the expiry of one without its key", gauge(t, f, expiry, `"etcd-client"`), 0)

	const userExpiry = "lockstep_user_expiry_time_seconds"
	f.OK("user", "create", "ci", "--role", "admin", "--ttl", "240h")
	rig.Equal(t, "a user's days", []time.Duration{days(gauge(t, f, "lockstep_user_start_time_seconds", `"ci"`)), days(gauge(t, f, userExpiry, `"ci"`))}, []time.Duration{0, 10})
	f.OK("user", "create", "guest", "--role", "viewer", "--ttl", "1s")
	f.OK("user", "revoke", "ci")
	rig.Eventually(t, "neither a revoked nor an expired user has a series", func() bool { return len(f.Series(userExpiry)) == 0 })
}

func TestMetricsGiveTheTimeOfTheLastBackup(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	const metric = "lockstep_backup_time_seconds"
	rig.Eventually(t, "the server leads", func() bool { return len(f.Series(metric)) > 0 })
	rig.Equal(t, "the time before any", gauge(t, f, metric, ""), 0)
	before := time.Now().Unix()
	f.OK("backup", f.Path("backup"))
	if taken := gauge(t, f, metric, ""); taken < before || taken > time.Now().Unix() {
		t.Errorf("the backup's time is %d, but it was taken just after %d", taken, before)
	}
}

// canaryFirst has a pool of one node wait for approval, and the workers for that pool.
func canaryFirst(t *testing.T, f *rig.Fleet) {
	t.Helper()
	f.Join(1)
	f.Apply(rig.Pool("canary", "rollout: {steps: [{nodes: 1, approve: true}]}"), rig.Pool("worker", "rollout: {after: [canary]}"))
	f.Machine("c1", "--token", strings.TrimSpace(f.OK("token", "create", "--label", "node-role.kubernetes.io/canary="))).Start()
	rig.Eventually(t, "the canary joins", func() bool { return f.Pool("canary").GetUpdatedCount() == 1 })
	rig.Equal(t, "waits while no pool is held up", len(f.Series("lockstep_pool_waiting")), 0)
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	rig.Eventually(t, "the canary waits for approval", func() bool { return f.Pool("canary").GetAwaitingApproval() })
}

func TestAnUpdatedPoolWaitsWhileItsApprovalHoldsUpAnother(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	canaryFirst(t, f)
	rig.Eventually(t, "both pools wait", func() bool {
		return slices.Equal(f.Series("lockstep_pool_waiting"), []string{
			`lockstep_pool_waiting{pool="canary",reason="AwaitingApproval"} 1`, `lockstep_pool_waiting{pool="worker",reason="WaitingForPools"} 1`,
		})
	})
}
