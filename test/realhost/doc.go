// Package realhost tests Lockstep on real components: systemd, Ignition and Kubernetes with the build tag realhost, and
// virtual machines with the tag vm. The script run installs what they need, and runs them.
//
// The containers run systemd, sshd, nginx, apt, dnf 4 and dnf5, Lockstep's own debs and rpms, the server's image under buildah,
// kube-apiserver and Ignition. The tests of packages cover a rollback after the mirror has gone, a kill in each script of an
// install and of a rollback, each reason to block, and a signed repository that the same update adds. The tests of accounts cover
// busy users, places for keys, Match, a missing host key or /run/sshd, and links and pipes in a home. They have Fedora CoreOS's
// linked homes on Debian, with neither nss-altfiles nor ssh-key-dir.
//
// There are five VMs, all under emulation: GRUB with BIOS, new kernels, Secure Boot with SELinux, boot loader entries, and
// ostree. The last has composefs, GRUB 2.14, and a read-only /sysroot and /boot. With SELinux, restorecon must find no wrong
// label in /etc, /boot, homes or the package database, and Lockstep may add no new kind of denial. What is written to /boot is
// read back with GRUB's own drivers.
package realhost
