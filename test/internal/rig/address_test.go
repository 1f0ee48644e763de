package rig

import (
	"context"
	"net"
	"net/netip"
	"os/exec"
	"sync"
	"testing"
)

// A child holds copies of its parent's sockets from the fork until it runs its program.
func TestAnAddressIsFreeWhileOtherTestsStartPrograms(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var starters sync.WaitGroup
	defer starters.Wait()
	defer stop()
	for range 4 {
		starters.Go(func() {
			for ctx.Err() == nil {
				_ = exec.Command("true").Run()
			}
		})
	}
	for range 3000 {
		listener, err := net.Listen("tcp", FreeAddress(t))
		Must(t, err)
		Must(t, listener.Close())
	}
}

func TestTwoProcessesThatCountAlikeGetDifferentHosts(t *testing.T) {
	first := netip.MustParseAddrPort(FreeAddress(t))
	hostsTried.Add(-1)
	if second := netip.MustParseAddrPort(FreeAddress(t)); second.Addr() == first.Addr() {
		t.Fatalf("%s and %s share a host", first, second)
	}
}
