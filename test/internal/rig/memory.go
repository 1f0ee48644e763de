package rig

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// CapMemory has the kernel refuse a running process any more writable memory than a number of bytes, which ends a Go
// program. It counts what the process has mapped, in use or not, and unlike a cgroup needs no root.
func (p *Process) CapMemory(bytes uint64) {
	p.t.Helper()
	Must(p.t, unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: bytes, Max: bytes}, nil))
}

// PeakMemory returns the most bytes that a running process has had in memory at once.
func (p *Process) PeakMemory() int {
	p.t.Helper()
	_, rest, _ := strings.Cut(Read(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)), "VmHWM:")
	var kib int
	_, err := fmt.Sscan(rest, &kib)
	Must(p.t, err)
	return kib << 10
}
