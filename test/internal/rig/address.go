package rig

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
)

// The ports lie below the ephemeral ones, which the kernel gives to outgoing connections and to listeners on port 0.
const firstPort, ports = 17400, 100

var hostsTried atomic.Int64

// FreeAddress returns a loopback address whose host no other test is given, in any process, until this test ends. So all
// of that host's ports stay free while a server is down.
//
// It does not listen on the address to try it: a program that another test starts at that moment would hold a copy of the
// socket for a while, and the address would be in use.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for {
		n := hostsTried.Add(1)
		host := fmt.Sprintf("127.%d.%d.%d", 1+os.Getpid()%127, n/250%256, 1+n%250)
		// The claim is an abstract socket. Like the host it belongs to the network namespace, and a crash leaves none behind.
		claim, err := net.Listen("unix", "@lockstep-test/"+host)
		if errors.Is(err, syscall.EADDRINUSE) {
			continue
		}
		Must(t, err)
		t.Cleanup(func() { _ = claim.Close() })
		return fmt.Sprintf("%s:%d", host, firstPort+n%ports)
	}
}
