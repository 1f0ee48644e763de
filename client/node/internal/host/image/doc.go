// Package image changes the OS and the kernel's arguments of an ostree host, with bootc, rpm-ostree or ostree itself.
package image
