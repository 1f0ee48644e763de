package ui

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// caller is whose process is at the other end of a loopback connection.
type caller int

const (
	// unknown is everyone on a system other than Linux.
	unknown caller = iota
	// owner is who started this process, before or after sudo, or root.
	owner
	stranger
)

// established is the state of a socket that has its user on record. One that is closing may be listed as root's.
const established = 1

func callerOf(local, remote netip.AddrPort) caller {
	uid, state, found := socketOf(local, remote)
	login, _ := os.ReadFile("/proc/self/loginuid") // Not every kernel keeps it.
	owners := []string{"0", strconv.Itoa(os.Getuid()), os.Getenv("SUDO_UID"), strings.TrimSpace(string(login))}
	switch {
	case !found:
		return unknown
	// A socket that is closing can still read an answer.
	case state == established && slices.Contains(owners, strconv.FormatUint(uid, 10)):
		return owner
	}
	return stranger
}

// socketOf finds the other end of a connection in the kernel's tables.
func socketOf(local, remote netip.AddrPort) (uid, state uint64, found bool) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, 0, false
	}
	is := func(at netip.AddrPort, ip net.IP, port uint64) bool {
		return port == uint64(at.Port()) && ip.Equal(at.Addr().AsSlice())
	}
	for _, table := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} { //nolint:staticcheck // Netlink is quicker, but this runs once for each browser.
		sockets, _ := table() // A machine may have no IPv6.
		for _, s := range sockets {
			if is(remote, s.LocalAddr, s.LocalPort) && is(local, s.RemAddr, s.RemPort) {
				return s.UID, s.St, true
			}
		}
	}
	return 0, 0, false
}
