package rig

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/client"
)

// Cluster is several servers over etcd members that are processes, with a proxy on every path.
// Its Fleet's CLI, API and machines know all the servers, in order. That Fleet has no Server or Metrics of its own.
type Cluster struct {
	*Fleet
	Members []*Member
	Servers []*ClusterServer
}

// Member is one etcd member.
type Member struct {
	*Process
	clients string
	peers   *Proxy
}

// ClusterServer is one server. Its Fleet's CLI and API go to it first, and not through Front.
type ClusterServer struct {
	*Fleet
	// Front is the address that it advertises.
	Front *Proxy
	// ToEtcd is its path to each member.
	ToEtcd []*Proxy
}

// etcd is not what the race detector is here for.
var buildMember = sync.OnceValue(func() error { return goBuild(nil, "-o", binDir+"/", "./test/internal/member") })

// NewCluster starts etcd and then the servers. The first server is the leader.
func NewCluster(t testing.TB, members, servers int) *Cluster {
	t.Helper()
	Must(t, buildMember())
	c := &Cluster{Fleet: &Fleet{t: t, Dir: t.TempDir()}}
	var roster []string
	for i := range members {
		name, peers := fmt.Sprint("etcd", i+1), FreeAddress(t)
		m := &Member{clients: FreeAddress(t), peers: NewProxy(t, peers)}
		m.Process = NewProcess(t, c.Path(name+".log"), "member",
			"-name", name, "-dir", c.Path(name), "-clients", m.clients, "-peers", peers, "-advertise", m.peers.Address)
		c.Members, roster = append(c.Members, m), append(roster, name+"=http://"+m.peers.Address)
	}
	for _, m := range c.Members {
		m.Args = append(m.Args, "-cluster", strings.Join(roster, ","))
		m.Start()
	}
	c.AwaitEtcd()

	var fronts []string
	for range servers {
		fronts = append(fronts, c.AddServer().Front.Address)
		c.Leader()
	}
	cfg, err := client.LoadConfig(c.Servers[0].Path("data/admin.yaml"))
	Must(t, err)
	cfg.Servers = fronts
	text, err := cfg.Marshal()
	Must(t, err)
	Write(t, c.Path("data/admin.yaml"), string(text), 0o600)
	c.API, err = client.Connect(cfg)
	Must(t, err)
	t.Cleanup(func() { _ = c.API.Close() })
	c.Address, c.Token = strings.Join(fronts, ","), c.Servers[0].Token
	return c
}

// AddServer starts one more server.
func (c *Cluster) AddServer() *ClusterServer {
	c.t.Helper()
	return c.AddServerAt(FreeAddress(c.t))
}

// AddServerAt starts one more server, which listens on HOST:PORT.
func (c *Cluster) AddServerAt(address string) *ClusterServer {
	c.t.Helper()
	s := &ClusterServer{Front: NewProxy(c.t, address)}
	var urls []string
	for _, m := range c.Members {
		path := NewProxy(c.t, m.clients)
		s.ToEtcd, urls = append(s.ToEtcd, path), append(urls, "http://"+path.Address)
	}
	s.Fleet = NewFleetAt(c.t, address, "--etcd", strings.Join(urls, ","), "--seal-key", c.Path("seal.key"), "--advertise", s.Front.Address)
	c.Servers = append(c.Servers, s)
	return s
}

// Ready says whether the server can serve.
func (s *ClusterServer) Ready() bool { return page(s.Metrics, "/readyz") == "ok\n" }

// Leader waits until a server says that it leads, and returns it.
func (c *Cluster) Leader() *ClusterServer {
	c.t.Helper()
	at := -1
	Eventually(c.t, "a server leads", func() bool {
		at = slices.IndexFunc(c.Servers, func(s *ClusterServer) bool { return reports(s.Metrics, "lockstep_leader 1") })
		return at >= 0
	})
	return c.Servers[at]
}

// EtcdLeader waits until a member says that it leads, and returns it.
func (c *Cluster) EtcdLeader() *Member {
	c.t.Helper()
	at := -1
	Eventually(c.t, "an etcd member leads", func() bool {
		at = slices.IndexFunc(c.Members, func(m *Member) bool { return reports(m.clients, "etcd_server_is_leader 1") })
		return at >= 0
	})
	return c.Members[at]
}

// AwaitEtcd waits until every member serves, and one alone leads.
func (c *Cluster) AwaitEtcd() {
	c.t.Helper()
	Eventually(c.t, "etcd is whole", func() bool {
		leaders := 0
		for _, m := range c.Members {
			if !strings.Contains(page(m.clients, "/health"), `"health":"true"`) {
				return false
			}
			if reports(m.clients, "etcd_server_is_leader 1") {
				leaders++
			}
		}
		return leaders == 1
	})
}

func reports(address, metric string) bool {
	return strings.Contains(page(address, "/metrics"), "\n"+metric+"\n")
}

// page returns nothing for a process that is down or frozen.
func page(address, path string) string {
	resp, err := (&http.Client{Timeout: 5 * time.Second}).Get("http://" + address + path)
	if err != nil {
		return ""
	}
	defer func() { _ = resp.Body.Close() }()
	body, _ := io.ReadAll(resp.Body)
	return string(body)
}

// Isolate cuts a member off from its peers. Its clients still reach it.
func (c *Cluster) Isolate(m *Member) (heal func()) {
	heals := []func(){m.peers.Cut()}
	for _, other := range c.Members {
		// A member names its own URL in the header of each raft connection that it dials.
		heals = append(heals, other.peers.cutFrom("http://"+m.peers.Address))
	}
	return all(heals)
}

// CutAll stops the traffic of several proxies.
func CutAll(proxies ...*Proxy) (heal func()) {
	var heals []func()
	for _, p := range proxies {
		heals = append(heals, p.Cut())
	}
	return all(heals)
}

func all(heals []func()) func() {
	return func() {
		for _, heal := range heals {
			heal()
		}
	}
}
