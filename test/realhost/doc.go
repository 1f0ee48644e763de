// Package realhost tests Lockstep on real components: systemd, Ignition and Kubernetes with the build tag realhost, and
// virtual machines with the tag vm. The script run installs what they need, and runs them.
package realhost
