package main

import (
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// tally is what the simulated nodes count themselves, so that the limit is judged by what they do, and not by what a server says.
// It lies in a mapped file, which all processes that play nodes share.
type tally struct {
	limit atomic.Int64
	// out counts the nodes between their grant and their Done.
	out, mostOut atomic.Int64
	// firstGrant is in Unix nanoseconds, and 0 until a rollout has one.
	firstGrant atomic.Int64
	// done counts the attempts whose Done has its receipt.
	done atomic.Int64
	// expanded counts the templates that came to their node's own value.
	expanded atomic.Int64
	// mayLoseSessions is set where a server goes away on purpose. Returned counts the sessions that replace lost ones.
	mayLoseSessions atomic.Bool
	returned        atomic.Int64
}

// openTally maps a file, which it makes if there is none, until the process ends.
func openTally(path string) (*tally, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	const size = unsafe.Sizeof(tally{})
	if err := file.Truncate(int64(size)); err != nil {
		return nil, err
	}
	memory, err := unix.MmapPtr(int(file.Fd()), 0, nil, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return (*tally)(memory), err
}

// leave notes that a node has its grant.
func (t *tally) leave() error {
	t.firstGrant.CompareAndSwap(0, time.Now().UnixNano())
	out := t.out.Add(1)
	for most := t.mostOut.Load(); out > most && !t.mostOut.CompareAndSwap(most, out); {
		most = t.mostOut.Load()
	}
	if limit := t.limit.Load(); out > limit {
		return fmt.Errorf("%d nodes are out, and the limit is %d", out, limit)
	}
	return nil
}
