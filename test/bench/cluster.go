package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep-fleet/lockstep/client"
)

const (
	etcdMembers = 3
	// herdSize leaves a process that may open 20,000 files room for nodes that try several servers at once.
	herdSize = 10_000
)

// cluster is several servers over etcd members, with nodes in processes of their own. Its fleet's server is the last, and the
// first is the leader.
type cluster struct {
	*fleet
	servers        []*server
	members, herds []*process
}

type clusterFigures struct {
	Nodes          int     `json:"nodes"`
	MaxUnavailable int64   `json:"maxUnavailable"`
	JoinSeconds    float64 `json:"joinSeconds"`
	// Whole is a rollout with all servers, and Killed the next, in which the leader is killed when half of the nodes are done.
	Whole          clusterRollout `json:"whole"`
	IdleCPUPercent float64        `json:"idleCpuPercentOfEachServer"`
	Killed         clusterRollout `json:"killed"`
}

type clusterRollout struct {
	Seconds         float64 `json:"seconds"`
	MostUnavailable int64   `json:"mostUnavailable"`
	SessionsLost    int64   `json:"sessionsLost"`
	// CPUMsPerNode counts the servers and etcd, as one server's figure counts the etcd that it embeds.
	CPUMsPerNode      float64 `json:"cpuMsPerNode"`
	ServersCPUSeconds float64 `json:"serversCpuSeconds"`
	EtcdCPUSeconds    float64 `json:"etcdCpuSeconds"`
	NodesCPUSeconds   float64 `json:"nodesCpuSeconds"`
	ServerPeakRSSMiB  float64 `json:"serverPeakRssMiB"`
	EtcdPeakRSSMiB    float64 `json:"etcdPeakRssMiB"`
}

func clustered(ctx context.Context, b *bench) (r clusterFigures, _ error) {
	if b.servers < 2 {
		return r, errors.New("one server is killed, so give --servers 2 or more")
	}
	if err := checkPorts(b.nodes / (b.servers - 1)); err != nil {
		return r, err
	}
	began := time.Now()
	c, err := b.newCluster(ctx)
	if err != nil {
		return r, err
	}
	r = clusterFigures{Nodes: c.size, MaxUnavailable: c.limit.Load(), JoinSeconds: seconds(time.Since(began))}
	slog.Info("joined", "seconds", r.JoinSeconds)
	profiled := c.servers[0].profile(ctx, "leader", max(b.nodes/500, 1))
	if r.Whole, err = c.measure(ctx, func(context.Context) error { return nil }); err != nil {
		return r, err
	}
	profiled()
	slog.Info("rolled out", "whole", r.Whole)
	if r.IdleCPUPercent, _, err = c.idle(ctx, b.idle); err != nil {
		return r, err
	}
	half := int(c.done.Load()) + c.size/2
	r.Killed, err = c.measure(ctx, func(ctx context.Context) error {
		if err := c.awaitDone(ctx, half); err != nil {
			return err
		}
		return c.killLeader(ctx)
	})
	if err == nil && r.Killed.SessionsLost == 0 {
		err = errors.New("the killed server had no nodes")
	}
	return r, err
}

// checkPorts refuses so many connections to one server that finding a port would be most of the work. Linux tries every even port
// before any odd one. Real nodes have an address each.
func checkPorts(connections int) error {
	text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	var first, last int
	if err == nil {
		_, err = fmt.Sscan(string(text), &first, &last)
	}
	if err == nil && 3*connections > last-first {
		return fmt.Errorf("the ports %d to %d are too few for %d connections to a server; widen net.ipv4.ip_local_port_range", first, last, connections)
	}
	return err
}

// newCluster returns once every node is connected and updated. The herds join side by side. The oldest nodes are updated first,
// so one process would otherwise play all that hold a slot.
func (b *bench) newCluster(ctx context.Context) (*cluster, error) {
	c := &cluster{}
	urls, err := c.startEtcd(ctx, b)
	if err != nil {
		return nil, err
	}
	var addresses []string
	for i := range b.servers {
		s, err := b.startServer(ctx, fmt.Sprint("server", i+1), "--etcd", urls, "--seal-key", b.path("seal.key"))
		if err != nil {
			return nil, err
		}
		c.servers, addresses = append(c.servers, s), append(addresses, s.address)
	}
	// A node learns of the other servers only as it connects.
	err = until(ctx, "the servers know each other", func() bool {
		return !slices.ContainsFunc(c.servers, func(s *server) bool {
			cfg, _ := client.LoadConfig(b.path(s.name + "/admin.yaml"))
			return len(cfg.Servers) < len(c.servers)
		})
	})
	if err != nil {
		return nil, err
	}
	if c.fleet, err = b.emptyFleet(ctx, c.servers[len(c.servers)-1]); err != nil {
		return nil, err
	}
	c.mayLoseSessions.Store(true)
	size := min(herdSize, (b.nodes+1)/2)
	for first := 0; first < b.nodes; first += size {
		p, err := b.startHerd(&herd{
			First: first, Count: min(size, b.nodes-first), Dialers: max(dialers*size/b.nodes, 1),
			Servers: addresses, Tokens: []string{c.token}, TallyFile: b.path("tally"),
		})
		if err != nil {
			return nil, err
		}
		c.herds = append(c.herds, p)
	}
	if err := c.awaitDone(ctx, b.nodes); err != nil {
		return nil, err
	}
	_, err = c.settle(ctx)
	return c, err
}

// startEtcd returns the members' URLs, separated by commas.
func (c *cluster) startEtcd(ctx context.Context, b *bench) (string, error) {
	if err := build(ctx, b.path("etcd"), "test/internal/member"); err != nil {
		return "", err
	}
	var roster, urls []string
	var flags [][]string
	for i := range etcdMembers {
		clients, errClients := freeAddress()
		peers, errPeers := freeAddress()
		if err := errors.Join(errClients, errPeers); err != nil {
			return "", err
		}
		name := fmt.Sprint("etcd", i+1)
		roster, urls = append(roster, name+"=http://"+peers), append(urls, "http://"+clients)
		flags = append(flags, []string{"-name", name, "-dir", b.path(name), "-clients", clients, "-peers", peers, "-advertise", peers})
	}
	for _, own := range flags {
		p, err := b.launch("etcd.log", filepath.Join(b.path("etcd"), "member"), nil, append(own, "-cluster", strings.Join(roster, ","))...)
		if err != nil {
			return "", err
		}
		c.members = append(c.members, p)
	}
	err := until(ctx, "etcd is whole", func() bool {
		return !slices.ContainsFunc(urls, func(url string) bool { _, err := get(ctx, url+"/health"); return err != nil })
	})
	return strings.Join(urls, ","), err
}

func (c *cluster) killLeader(ctx context.Context) error {
	for _, s := range c.servers {
		if leads, err := s.gauge(ctx, "lockstep_leader"); err != nil {
			return err
		} else if leads == 1 {
			return s.kill()
		}
	}
	return errors.New("no server leads")
}

// measure makes one rollout, with a fault beside it, and checks that every phase is on record.
func (c *cluster) measure(ctx context.Context, fault func(context.Context) error) (r clusterRollout, _ error) {
	var servers []*process
	for _, s := range c.servers {
		servers = append(servers, s.process)
	}
	groups := [3][]*process{servers, c.members, c.herds}
	before, err := footprints(groups)
	if err != nil {
		return r, err
	}
	c.mostOut.Store(0)
	returned, attempts := c.returned.Load(), int(c.done.Load())+c.size
	var done rolled
	both, rolling := errgroup.WithContext(ctx)
	both.Go(func() error { return fault(rolling) })
	both.Go(func() (err error) { done, err = c.roll(rolling); return err })
	if err := both.Wait(); err != nil {
		return r, err
	}
	if err := c.awaitDone(ctx, attempts); err != nil {
		return r, err
	}
	after, err := footprints(groups)
	if err != nil {
		return r, err
	}
	spent := func(group int) float64 { return round(after[group].cpuSeconds - before[group].cpuSeconds) }
	r = clusterRollout{
		Seconds: seconds(done.took), MostUnavailable: c.mostOut.Load(), SessionsLost: c.returned.Load() - returned,
		CPUMsPerNode:      round(1000 * (spent(0) + spent(1)) / float64(c.size)),
		ServersCPUSeconds: spent(0), EtcdCPUSeconds: spent(1), NodesCPUSeconds: spent(2),
		ServerPeakRSSMiB: after[0].peak, EtcdPeakRSSMiB: after[1].peak,
	}
	return r, c.checkEvents(ctx, done.target)
}

// footprints gives each group of processes the sum of its CPU, and its highest peak.
func footprints(groups [3][]*process) (sums [3]footprint, _ error) {
	for i, group := range groups {
		for _, p := range group {
			one, err := p.footprint()
			if err != nil {
				return sums, err
			}
			sums[i].cpuSeconds += one.cpuSeconds
			sums[i].peak = max(sums[i].peak, one.peak)
		}
	}
	return sums, nil
}
