package rig

import (
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Fleet is one real server, and the daemons that joined it.
type Fleet struct {
	t                     testing.TB
	Dir, Address, Metrics string
	Server                *Process
	API                   *client.Client
	Token                 string
}

// NewFleet starts a server on loopback.
func NewFleet(t testing.TB, serverFlags ...string) *Fleet {
	t.Helper()
	return NewFleetAt(t, FreeAddress(t), serverFlags...)
}

// NewFleetAt starts a server that listens on HOST:PORT.
func NewFleetAt(t testing.TB, address string, serverFlags ...string) *Fleet {
	t.Helper()
	f := &Fleet{t: t, Dir: t.TempDir(), Address: address, Metrics: FreeAddress(t)}
	f.Server = NewProcess(t, f.Path("server.log"), "lockstep",
		append([]string{"server", "--data-dir", f.Path("data"), "--listen", f.Address, "--metrics-listen", f.Metrics}, serverFlags...)...)
	f.Server.Start()
	f.Connect()
	f.Token = strings.TrimSpace(f.OK("token", "create"))
	return f
}

// Connect waits for the server's admin.yaml, and makes API a client with that.
func (f *Fleet) Connect() {
	f.t.Helper()
	Eventually(f.t, "the server writes admin.yaml", func() bool { return Read(f.Path("data/admin.yaml")) != Absent })
	cfg, err := client.LoadConfig(f.Path("data/admin.yaml"))
	Must(f.t, err)
	api, err := client.Connect(cfg)
	Must(f.t, err)
	f.t.Cleanup(func() { _ = api.Close() })
	f.API = api
}

// Path returns a path in the fleet's folder.
func (f *Fleet) Path(name string) string { return filepath.Join(f.Dir, name) }

// Restart starts a server that is down, and waits until it answers.
func (f *Fleet) Restart() {
	f.t.Helper()
	f.Server.Start()
	Eventually(f.t, "the server answers", func() bool {
		_, err := f.API.Pools(f.t.Context(), nil)
		return err == nil
	})
}

// Run runs the CLI as the admin.
func (f *Fleet) Run(args ...string) Result {
	f.t.Helper()
	return f.As(f.Path("data/admin.yaml"), args...)
}

// User makes a user, and returns the path of their client config.
func (f *Fleet) User(name, role string, flags ...string) string {
	f.t.Helper()
	path := f.Path("user-" + name + ".yaml")
	Write(f.t, path, f.OK(append([]string{"user", "create", name, "--role", role}, flags...)...), 0o600)
	return path
}

// As runs the CLI with a client config.
func (f *Fleet) As(config string, args ...string) Result {
	f.t.Helper()
	return Execute(f.t, Command(f.t, "lockstep", append(args, "--config", config)...))
}

// OK runs the CLI, checks that it exits 0, and returns its output.
func (f *Fleet) OK(args ...string) string {
	f.t.Helper()
	r := f.Run(args...)
	if r.Code != 0 {
		f.t.Fatalf("lockstep %s: exit %d\n%s%s", strings.Join(args, " "), r.Code, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// File saves documents as one file, and returns its path.
func (f *Fleet) File(documents ...string) string {
	path := f.Path("input.yaml")
	Write(f.t, path, strings.Join(documents, "---\n"), 0o600)
	return path
}

// Apply applies documents.
func (f *Fleet) Apply(documents ...string) {
	f.t.Helper()
	f.OK("apply", "-f", f.File(documents...))
}

// Roll applies documents, and waits until they are rolled out.
func (f *Fleet) Roll(documents ...string) {
	f.t.Helper()
	f.OK("apply", "-f", f.File(documents...), "--wait")
}

// SetSecret sets a secret for the holders that flags name.
func (f *Fleet) SetSecret(name, value string, flags ...string) {
	f.t.Helper()
	cmd := Command(f.t, "lockstep", append([]string{"secret", "set", name, "--config", f.Path("data/admin.yaml")}, flags...)...)
	cmd.Stdin = strings.NewReader(value)
	if result := Execute(f.t, cmd); result.Code != 0 {
		f.t.Fatalf("secret set %s: %s", name, result.Stderr)
	}
}

// Settle waits until the worker pool is updated.
func (f *Fleet) Settle() {
	f.t.Helper()
	f.OK("rollout", "status", "worker", "--wait")
}

// Pool returns a pool's status.
func (f *Fleet) Pool(name string) *pb.Pool {
	f.t.Helper()
	pools, err := f.API.Pools(f.t.Context(), &pb.ListPoolsRequest{Name: name})
	Must(f.t, err)
	return pools[0]
}

// Conditions returns those of the worker pool's conditions that hold, as "Type:Reason".
func (f *Fleet) Conditions() string {
	var holding []string
	for _, c := range f.Pool("worker").GetConditions() {
		if c.GetStatus() {
			holding = append(holding, c.GetType()+":"+c.GetReason())
		}
	}
	return strings.Join(holding, " ")
}

// Series returns the lines of /metrics for one metric.
func (f *Fleet) Series(metric string) []string {
	f.t.Helper()
	resp, err := http.Get("http://" + f.Metrics + "/metrics")
	Must(f.t, err)
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	Must(f.t, err)
	return slices.DeleteFunc(strings.Split(string(body), "\n"), func(line string) bool {
		return !strings.HasPrefix(line, metric+"{") && !strings.HasPrefix(line, metric+" ")
	})
}

// HookLog is what all nodes' hooks logged, in order, as "node hook".
func (f *Fleet) HookLog() []string {
	if log := Read(f.Path("hooks.log")); log != Absent {
		return strings.Split(strings.TrimSpace(log), "\n")
	}
	return nil
}

// Agent joins through the SDK, as someone who writes their own would.
func (f *Fleet) Agent(name, token string) (client.Config, *client.Session) {
	f.t.Helper()
	cfg, err := client.Join(f.t.Context(), client.Config{Servers: []string{f.Address}}, name, token)
	Must(f.t, err)
	session, err := client.OpenSession(f.t.Context(), cfg, &pb.Hello{BootId: "this boot"})
	Must(f.t, err)
	f.t.Cleanup(session.Close)
	return cfg, session
}
