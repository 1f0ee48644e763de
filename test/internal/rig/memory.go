package rig

import (
	"fmt"
	"strings"
)

// PeakMemory returns the most bytes that a running process has had in memory at once.
func (p *Process) PeakMemory() int {
	p.t.Helper()
	_, rest, _ := strings.Cut(Read(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)), "VmHWM:")
	var kib int
	_, err := fmt.Sscan(rest, &kib)
	Must(p.t, err)
	return kib << 10
}
