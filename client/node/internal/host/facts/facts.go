// Package facts reads what a machine says of itself. It runs no program and sends no packet, so it may be asked every second.
package facts

import (
	"context"
	"maps"
	"math/bits"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// Machine reads the facts of the machine that this process runs on.
type Machine struct {
	mu sync.Mutex
	// memoryMiB is the most that has been seen, since a hypervisor's balloon takes memory and gives it back all day.
	memoryMiB uint64
	address   cachedAddress
}

// Read returns the facts that can be known.
func (m *Machine) Read(context.Context) map[string]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	release := ReadRelease(text)
	facts := map[string]string{
		"os": release["ID"], "os_version": release["VERSION_ID"], "address": m.address.get(),
		"cpus": positive(countCPUs(text("/sys/devices/system/cpu/online"))),
	}
	if name := new(unix.Utsname); unix.Uname(name) == nil {
		facts["kernel"] = unix.ByteSliceToString(name.Release[:])
		facts["arch"] = unix.ByteSliceToString(name.Machine[:])
		facts["hostname"] = unix.ByteSliceToString(name.Nodename[:])
	}
	m.memoryMiB = max(m.memoryMiB, memoryMiB(text("/proc/meminfo")))
	facts["memory_mib"] = positive(m.memoryMiB)
	if _, err := os.Lstat(host.RebootRequired); err == nil || os.IsNotExist(err) {
		facts["reboot_required"] = strconv.FormatBool(err == nil)
	}
	maps.DeleteFunc(facts, func(_, value string) bool { return value == "" })
	return facts
}

// text is empty for a file that cannot be read, which leaves its fact out.
func text(path string) string {
	contents, _ := disk.ReadText(path)
	return contents
}

func positive(n uint64) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatUint(n, 10)
}

// ReadRelease returns the fields of a machine's os-release. Read returns a file's text, or "".
func ReadRelease(read func(path string) string) map[string]string {
	contents := read("/etc/os-release")
	if contents == "" {
		contents = read("/usr/lib/os-release")
	}
	return ParseRelease(contents)
}

// ParseRelease returns the fields in the text of an os-release.
func ParseRelease(contents string) map[string]string {
	release := map[string]string{}
	for line := range strings.Lines(contents) {
		if key, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok {
			release[key] = strings.Trim(value, `"'`)
		}
	}
	return release
}

// countCPUs counts a list such as "0-3,8". The process's own affinity would not tell what the machine has.
func countCPUs(list string) (count uint64) {
	for span := range strings.SplitSeq(strings.TrimSpace(list), ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, badFirst := strconv.ParseUint(from, 10, 32)
		last, badLast := strconv.ParseUint(to, 10, 32)
		if badFirst != nil || badLast != nil || last < first {
			return 0
		}
		count += last - first + 1
	}
	return count
}

// memoryMiB rounds MemTotal down to its six highest bits, which takes at most 3% off. What a kernel reserves for itself
// differs a little from one boot to the next.
func memoryMiB(meminfo string) uint64 {
	_, rest, _ := strings.Cut(meminfo, "MemTotal:")
	number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	kib, _ := strconv.ParseUint(number, 10, 64) // Without a number the fact is left out.
	mib := kib >> 10
	dropped := max(bits.Len64(mib)-6, 0)
	return mib >> dropped << dropped
}
