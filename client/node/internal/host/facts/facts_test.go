package facts

import (
	"net/netip"
	"strings"
	"testing"
)

func TestThePrimaryAddress(t *testing.T) {
	addresses := map[string]string{
		"lo": "127.0.0.1 ::1 192.0.2.53", "docker0": "172.17.0.1", "eth0": "10.0.0.9 10.0.0.2 2001:db8::9", "eth1": "10.1.0.1",
		"eth2": "fe80::1 2001:db8::ff 2001:db8::1 2001:db8::aa", "eth3": "169.254.0.1 fe80::2",
	}
	const inet6 = "20010db8000000000000000000000001 03 40 00 01 eth2\n20010db80000000000000000000000aa 03 40 00 00 eth2\n"
	for _, c := range []struct{ interfaces, default4, default6, want string }{
		{"lo docker0 eth0 eth1", "eth1", "eth0", "10.1.0.1"},
		{"lo docker0 eth1 eth0", "", "eth0", "10.0.0.9"},
		{"lo docker0 eth0 eth1", "", "", "10.0.0.9"},
		{"lo eth1 eth2", "", "eth2", "2001:db8::aa"},
		{"lo docker0 eth3", "eth3", "", "192.0.2.53"},
		{"docker0", "", "", ""},
	} {
		n := network{interfaces: strings.Fields(c.interfaces), default4: c.default4, default6: c.default6, passing: passingAddresses(inet6)}
		n.addresses = func(name string) (all []netip.Addr) {
			for address := range strings.FieldsSeq(addresses[name]) {
				all = append(all, netip.MustParseAddr(address))
			}
			return all
		}
		if got := n.primaryAddress(); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestTheDefaultRouteWithTheLowestMetricCounts(t *testing.T) {
	const table4 = `Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT
wlan0 00000000 0100000A 0003 0 0 600 00000000 0 0 0
eth0 00000000 0100000A 0003 0 0 100 00000000 0 0 0
tun0 00000000 0100000A 0003 0 0 0 00000080 0 0 0
`
	table6 := strings.ReplaceAll(`Z 40 Z 00 Z 00000001 00000001 00000000 00000001 eth1
Z 00 Z 00 Z 00000400 00000001 00000000 00450003 eth0
Z 00 Z 00 Z 00000000 00000001 00000000 00200200 lo
`, "Z", strings.Repeat("0", 32))
	for columns, table := range map[routeColumns]string{routes4: table4, routes6: table6} {
		if got := columns.defaultDevice(strings.NewReader(table)); got != "eth0" {
			t.Errorf("got %q from\n%s", got, table)
		}
	}
}

func TestCPUsAndMemory(t *testing.T) {
	for list, want := range map[string]uint64{"0\n": 1, "0-3,8,10-11\n": 7, "": 0, "3-1": 0} {
		if got := countCPUs(list); got != want {
			t.Errorf("%q: got %d CPUs, want %d", list, got, want)
		}
	}
	for meminfo, want := range map[string]uint64{"MemTotal:   8147236 kB\nMemFree: 1 kB\n": 7936, "MemTotal: 8139044 kB\n": 7936, "": 0} {
		if got := memoryMiB(meminfo); got != want {
			t.Errorf("%q: got %d MiB, want %d", meminfo, got, want)
		}
	}
}
