package facts

import (
	"bufio"
	"cmp"
	"encoding/hex"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// addressLasts saves listing the interfaces every second, of which a host of containers has hundreds.
	addressLasts = 10 * time.Second
	// maxRouteBytes bounds the reading of a router's tables.
	maxRouteBytes = 1 << 20
)

// guestNetwork matches the interfaces that container engines and hypervisors make and remove.
var guestNetwork = regexp.MustCompile(`^(br-[0-9a-f]{12}$|cali|cilium|cni|docker|flannel|incusbr|kube-|lxc|lxd|nodelocaldns|ovn-k8s|podman|tunl|veth|virbr|vxlan|weave)`)

type cachedAddress struct {
	address string
	read    time.Time
}

func (c *cachedAddress) get() string {
	if c.address == "" || time.Since(c.read) > addressLasts {
		c.address, c.read = readNetwork().primaryAddress(), time.Now()
	}
	return c.address
}

// network is what the choice of the primary address goes by.
type network struct {
	// interfaces are the names of those that are up, by index.
	interfaces []string
	addresses  func(name string) []netip.Addr
	// default4 and default6 name the interfaces of the default routes.
	default4, default6 string
	// passing are the IPv6 addresses that are temporary, deprecated or not yet usable.
	passing map[netip.Addr]bool
}

func readNetwork() network {
	interfaces, _ := net.Interfaces() // With none, the fact is left out.
	n := network{
		default4: readRoutes("/proc/net/route", routes4), default6: readRoutes("/proc/net/ipv6_route", routes6),
		passing: passingAddresses(text("/proc/net/if_inet6")),
	}
	byName := map[string]net.Interface{}
	slices.SortFunc(interfaces, func(a, b net.Interface) int { return cmp.Compare(a.Index, b.Index) })
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 {
			n.interfaces, byName[i.Name] = append(n.interfaces, i.Name), i
		}
	}
	n.addresses = func(name string) (addresses []netip.Addr) {
		i := byName[name]
		all, _ := i.Addrs() // The interface may have gone meanwhile.
		for _, a := range all {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil {
				addresses = append(addresses, prefix.Addr())
			}
		}
		return addresses
	}
	return n
}

// primaryAddress is that of the default route's interface, or else of the first interface that has one. The kernel lists
// an interface's own IPv4 address before a floating one, and its IPv6 addresses in an order that changes.
func (n network) primaryAddress() string {
	rank := func(name string) int {
		switch name {
		case n.default4:
			return 0
		case n.default6:
			return 1
		case "lo":
			return 3
		}
		return 2
	}
	candidates := slices.DeleteFunc(slices.Clone(n.interfaces), func(name string) bool {
		return rank(name) == 2 && guestNetwork.MatchString(name)
	})
	slices.SortStableFunc(candidates, func(a, b string) int { return rank(a) - rank(b) })
	for _, name := range candidates {
		usable := slices.DeleteFunc(n.addresses(name), func(a netip.Addr) bool { return !a.IsGlobalUnicast() || n.passing[a] })
		if i := slices.IndexFunc(usable, netip.Addr.Is4); i >= 0 {
			return usable[i].String()
		}
		if len(usable) > 0 {
			return slices.MinFunc(usable, netip.Addr.Compare).String()
		}
	}
	return ""
}

// routeColumns says where one of the kernel's tables of routes has what.
type routeColumns struct{ count, device, mask, flags, metric, metricBase int }

var (
	routes4 = routeColumns{count: 11, device: 0, mask: 7, flags: 3, metric: 6, metricBase: 10}
	routes6 = routeColumns{count: 10, device: 9, mask: 1, flags: 8, metric: 5, metricBase: 16}
)

func readRoutes(path string, columns routeColumns) string {
	table, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = table.Close() }()
	return columns.defaultDevice(io.LimitReader(table, maxRouteBytes))
}

// defaultDevice names the interface of the default route with the lowest metric.
func (c routeColumns) defaultDevice(table io.Reader) (device string) {
	lowest := uint64(math.MaxUint64)
	for lines := bufio.NewScanner(table); lines.Scan(); {
		route := strings.Fields(lines.Text())
		if len(route) != c.count || strings.Trim(route[c.mask], "0") != "" {
			continue
		}
		flags, _ := strconv.ParseUint(route[c.flags], 16, 32)
		metric, _ := strconv.ParseUint(route[c.metric], c.metricBase, 32)
		if flags&(unix.RTF_UP|unix.RTF_REJECT) == unix.RTF_UP && metric < lowest {
			device, lowest = route[c.device], metric
		}
	}
	return device
}

// passingAddresses reads /proc/net/if_inet6.
func passingAddresses(table string) map[netip.Addr]bool {
	passing := map[netip.Addr]bool{}
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) == 6 {
			raw, _ := hex.DecodeString(fields[0])
			address, _ := netip.AddrFromSlice(raw)
			flags, _ := strconv.ParseUint(fields[4], 16, 32)
			passing[address] = flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DEPRECATED|unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) != 0
		}
	}
	return passing
}
