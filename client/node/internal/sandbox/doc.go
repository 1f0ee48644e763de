// Package sandbox is a stand-in for systemd, accounts, packages, the boot loader and the OS, kept in plain files under a root.
//
// It runs no program of a unit and boots nothing. It is for trying and testing, and proves nothing about a real host.
//
// # Files under the root
//
// Edit these to play a machine:
//
//   - run/failed-units, run/exiting-units: the units that you list count as failed, or exit as soon as they start.
//   - run/failing-programs: the programs of checks and actions that count as failing. The sandbox runs none of them.
//   - proc/sys/crypto/fips_enabled: FIPS mode is on if you create it with 1 in it.
//   - proc/sys/kernel/arch: the fact "arch", if you create it.
//   - var/lib/sandbox/mirror, var/lib/sandbox/packages: the packages on offer, and those installed. A line has a name, a version,
//     and words such as "security" or "held", which mirror.go lists. With no mirror, every package is on offer.
//
// Read these to see what the daemon did:
//
//   - var/log/sandbox.log: one action a line, such as "reload crio.service", "install nginx", "check nginx -t" or "reboot".
//   - var/lib/sandbox/logs/UNIT: the journal. It has the daemon's log, what was done with each unit, and lines that you add.
//   - proc/sys/kernel/random/boot_id, proc/cmdline, run/os-image: what is booted. A reboot rewrites them, and drops all that the
//     daemon holds in memory. A restart of the daemon leaves them alone.
//   - etc/systemd/system/*.wants: enablement. A service with no file counts as shipped with the OS, and as running.
//   - etc/passwd, etc/group, etc/shadow: accounts. A user "core" exists. Keys go to ~/.ssh/authorized_keys.d/ignition.
//   - var/lib/sandbox: the next boot, the units that run, and the owners of files if the daemon is not root. Such a daemon cannot
//     manage a path whose mode shuts out its owner.
//
// # Facts
//
// The facts os, os_version, hostname and reboot_required come from the usual files under the root. Without those files, the OS is
// "sandbox", its version is 1, and the host name is the node's name. The others are fixed: kernel 6.12.0-sandbox, arch x86_64,
// address 192.0.2.1, cpus 2 and memory_mib 4096.
package sandbox
