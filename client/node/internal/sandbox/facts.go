package sandbox

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/facts"
)

// Facts returns what reads the facts of the sandbox of a node. Those that no file under its root gives are fixed.
func Facts(files *host.Files, node string) func(context.Context) map[string]string {
	read := func(p string) string {
		data, _ := files.Read(p) // A file that cannot be read gives no fact.
		return string(data)
	}
	return func(context.Context) map[string]string {
		release := facts.ReadRelease(read)
		flag, err := files.Stat(host.RebootRequired)
		return map[string]string{
			"os": cmp.Or(release["ID"], "sandbox"), "os_version": cmp.Or(release["VERSION_ID"], "1"),
			"hostname":        cmp.Or(strings.TrimSpace(read("/etc/hostname")), node),
			"reboot_required": strconv.FormatBool(err == nil && flag.Kind != host.Absent),
			"arch":            cmp.Or(strings.TrimSpace(read("/proc/sys/kernel/arch")), "x86_64"),
			"kernel":          "6.12.0-sandbox", "address": "192.0.2.1", "cpus": "2", "memory_mib": "4096",
		}
	}
}
