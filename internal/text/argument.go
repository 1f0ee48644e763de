package text

import (
	"slices"
	"strings"
)

// Hidden stands for a value that is not shown.
const Hidden = "(hidden)"

// publicArguments are the kernel arguments whose values are known to hold no secret.
var publicArguments = strings.Fields(`
	amd_iommu amd_pstate apparmor audit audit_backlog_limit biosdevname cgroup_enable cgroup_no_v1 clocksource console
	crashkernel default_hugepagesz earlyprintk elevator enforcing fips hugepages hugepagesz idle init_on_alloc init_on_free
	intel_idle.max_cstate intel_iommu intel_pstate iommu ipv6.disable irqaffinity isolcpus lockdown loglevel lsm mitigations
	modprobe.blacklist module_blacklist net.ifnames nmi_watchdog nohz nohz_full nosmt numa numa_balancing page_poison panic
	pci pcie_aspm processor.max_cstate psi pti rcu_nocbs rd.driver.blacklist selinux skew_tick slub_debug spectre_v2
	swapaccount systemd.cpu_affinity systemd.legacy_systemd_cgroup_controller systemd.unified_cgroup_hierarchy
	transparent_hugepage tsc vsyscall`)

// Argument returns a kernel argument as anyone may see it: without its value, unless that is known to hold no secret.
func Argument(argument string) string {
	name, _, hasValue := strings.Cut(argument, "=")
	if !hasValue || slices.Contains(publicArguments, name) {
		return argument
	}
	return name + "=" + Hidden
}
