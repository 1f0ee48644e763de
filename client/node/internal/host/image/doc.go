// Package image changes the OS and the kernel's arguments of an ostree host, with bootc, rpm-ostree or ostree itself.
//
// A deployment is staged locked, and unlocked once Rebooting has its receipt. Just before a trial's reboot the earlier rollback
// deployment is removed, as ostree would do at shutdown, so that ostree always rewrites its boot entries.
//
// On a host with both bootc and rpm-ostree, the node reports the tool that the host calls for, whatever its config needs. An
// update keeps its tool until it has been kept or rolled back.
//
// Signatures are checked through skopeo's image proxy, as bootc and rpm-ostree do it, and the check downloads no layers.
//
// The tests of bootc and rpm-ostree run against stand-ins, whose sources name the versions that they follow.
package image
