package disruption

import (
	"path"
	"slices"
	"strings"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// These are patterns of names, as Debian, Ubuntu and Fedora have them.
var (
	// kernels and what is loaded with them take effect only at a boot.
	kernels = []string{
		"linux-image-*", "linux-modules-*", "kernel", "kernel-core", "kernel-modules*", "kernel-rt", "kernel-rt-core", "kernel-64k*",
		"kernel-uek", "kernel-uek-core", "intel-microcode", "amd64-microcode", "microcode_ctl",
	}
	// foundations run in processes that cannot be restarted, so their upgrade needs a boot.
	foundations = []string{"libc6", "glibc", "systemd", "dbus", "dbus-daemon", "dbus-broker", "linux-firmware"}
	// runtimes stop the workloads when they restart.
	runtimes = []string{"docker.io", "docker-ce", "moby-engine", "containerd", "containerd.io", "cri-o", "kubelet"}
)

var packageReasons = map[pb.Cost]string{
	pb.Cost_COST_RESTART: "a package's services are started, restarted or stopped",
	pb.Cost_COST_DRAIN:   "the package runs the node's workloads",
	pb.Cost_COST_REBOOT:  "the package takes effect only at a boot",
}

func packageCost(change Change) pb.Cost {
	name, _, _ := strings.Cut(change.Name, ":")
	among := func(patterns []string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			matches, _ := path.Match(pattern, name) // The patterns are valid.
			return matches
		})
	}
	switch {
	case among(kernels), change.Kind == Upgrade && among(foundations):
		return pb.Cost_COST_REBOOT
	case change.Kind == Upgrade && among(runtimes):
		return pb.Cost_COST_DRAIN
	}
	return pb.Cost_COST_RESTART
}

const packagePrefix = "package "

// PackageLabel is how a package stands among paths, as in a list of what has drifted.
func PackageLabel(name string) string { return packagePrefix + name }

// LabelledPackage returns the package that a label stands for, if it does for one.
func LabelledPackage(label string) (name string, ok bool) {
	return strings.CutPrefix(label, packagePrefix)
}
