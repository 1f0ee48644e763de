package linux

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// sources match what Look and Findings go by. A directory's time moves when a program or a link in it comes or goes.
var sources = []string{
	"/etc/os-release", "/usr/lib/os-release", "/sys/fs/selinux/enforce",
	"/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d/*", "/etc/ssh/ssh_host_*_key", "/run/sshd",
	"/boot/grub", "/boot/grub/grub.cfg", "/boot/grub2", "/boot/grub2/grub.cfg", "/boot/loader/entries",
	"/etc/systemd/system", "/etc/systemd/system/timers.target.wants", "/etc/systemd/system/multi-user.target.wants",
	"/etc/apt/apt.conf.d/*", "/etc/dnf/automatic.conf", "/etc/dnf/dnf5-plugins/automatic.conf",
	"/etc/rpm-ostreed.conf", "/etc/zincati/config.d/*", "/run/zincati/config.d/*",
	// systemd has one of these links for each unit that is active.
	"/run/systemd/units/invocation:*.timer", "/run/systemd/units/invocation:zincati.service",
}

// Stamp changes when the machine's findings may have. It runs no program and reads no file, so it may be asked for every few seconds.
func Stamp() string {
	var stamp strings.Builder
	for _, pattern := range append(filepath.SplitList(os.Getenv("PATH")), sources...) {
		paths, _ := filepath.Glob(pattern) // A bad pattern matches nothing.
		for _, path := range paths {
			var st unix.Stat_t
			_ = unix.Stat(path, &st) // Of a link to nothing, the name is enough.
			fmt.Fprintln(&stamp, path, st.Ino, st.Size, st.Ctim.Nano())
		}
	}
	for _, dir := range []string{"/etc", "/usr", "/boot"} {
		var volume unix.Statfs_t
		_ = unix.Statfs(dir, &volume) // A machine need not have /boot.
		fmt.Fprintln(&stamp, dir, volume.Type, volume.Flags&unix.ST_RDONLY)
	}
	return stamp.String()
}
