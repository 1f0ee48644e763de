// Package grub changes the kernel's arguments on a host that GRUB boots and a package manager updates.
//
// New arguments, and a new kernel, first get one boot from an entry of their own. The lasting entries change only once that boot is kept.
//
// The trial's entry is a copy of the default entry. GRUB notes in lockstep.env that it has taken the trial before it starts the
// kernel, so the next boot is the old one. With Ubuntu's GRUB_FORCE_PARTUUID, the copy skips the first try that has no initrd.
//
// A host that cannot note a trial, in a pool that allows that, has its lasting entries changed before the reboot.
//
// On Debian, lasting arguments go to /etc/default/grub.d/zz-lockstep.cfg, and update-grub runs. With boot loader entries they go
// to the options of each entry but the rescue one, to /etc/kernel/cmdline, and to GRUB_CMDLINE_LINUX and
// GRUB_CMDLINE_LINUX_DEFAULT in /etc/default/grub, which gets a line if it has neither.
//
// GRUB does not replay a journal, so the journal of /boot is emptied after a change to the boot entries, a run of the package
// manager, or a change to a config's files under /boot. On ext4 with Linux 5.13 or later the kernel checkpoints it. On XFS and
// older ext4, fsfreeze runs in a transient unit, which a kill of the daemon's cgroup does not reach, and which thaws the file
// system if it is killed itself. If the flush fails in a rollback, the rollback goes on with its writes only synced.
package grub
