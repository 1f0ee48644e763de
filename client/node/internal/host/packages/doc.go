// Package packages changes a machine's packages with its own apt or dnf, and takes the change back with no network.
//
// apt and dnf only resolve and download, and do so on private copies of their state. The change itself is made by dpkg or rpm,
// from the store's archives, so it cannot come to more than what was resolved.
//
// apt gives dpkg its order. It downloads as root, since the user _apt cannot enter the store. A rollback reads no sources.
//
// The packages' scripts start and stop no service. A policy-rc.d denies that for the job's unit alone, and so does a systemctl
// that comes first on their PATH. The machine's own policy-rc.d still answers everyone else.
//
// These are under /var/lib/lockstep/packages:
//
//   - archives: the debs or rpms of both sides of a change, named by their SHA-256, which is checked before each use.
//   - saved: the configuration files from just before each change.
//   - lists, cache: the private indexes of apt and of dnf.
//   - ballast: room for a rollback, which is freed when one begins.
package packages
