package image

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// byHandFile lists the packages that an administrator had layered before an extension needed them too.
// It is in /var, which every deployment shares.
const byHandFile = "var/lib/lockstep/layered-by-hand"

// The names mean what they mean to MCO.
var (
	extensionPackages = map[string][]string{
		"ipsec":                {"NetworkManager-libreswan", "libreswan", "openvswitch3.5-ipsec"},
		"kerberos":             {"krb5-workstation", "libkadm5"},
		"kernel-devel":         {"kernel-devel", "kernel-headers"},
		"sandboxed-containers": {"kata-containers"},
		"sysstat":              {"sysstat"},
		"two-node-ha":          {"pacemaker", "pcs", "fence-agents-all"},
		"usbguard":             {"usbguard"},
	}
	kernelPackages = map[string][]string{
		"realtime":  {"kernel-rt-core", "kernel-rt-modules", "kernel-rt-modules-extra"},
		"64k-pages": {"kernel-64k-core", "kernel-64k-modules", "kernel-64k-modules-core", "kernel-64k-modules-extra"},
	}
	defaultKernel = []string{"kernel", "kernel-core", "kernel-modules", "kernel-modules-core", "kernel-modules-extra"}
)

// checkPackages refuses what no repository could give this host.
func checkPackages(want host.Deployment) error {
	for _, name := range want.Extensions {
		if extensionPackages[name] == nil {
			return fmt.Errorf("there is no extension %q; there are %s", name, strings.Join(slices.Sorted(maps.Keys(extensionPackages)), ", "))
		}
	}
	if want.KernelType != "" && kernelPackages[want.KernelType] == nil {
		return fmt.Errorf("there is no kernel type %q", want.KernelType)
	}
	if want.KernelType == "64k-pages" && runtime.GOARCH != "arm64" {
		return fmt.Errorf("the 64k-pages kernel is for arm64, and this host is %s", runtime.GOARCH)
	}
	return nil
}

// extensionsIn returns the extensions whose packages are all there, sorted.
func extensionsIn(packages []string) []string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(extensionPackages)) {
		if len(notAmong(extensionPackages[name], packages)) == 0 {
			names = append(names, name)
		}
	}
	return names
}

func kernelTypeIn(packages []string) string {
	for name, kernel := range kernelPackages {
		if slices.Contains(packages, kernel[0]) {
			return name
		}
	}
	return ""
}

func packagesOf(extensions []string) []string {
	var packages []string
	for _, name := range extensions {
		packages = append(packages, extensionPackages[name]...)
	}
	return packages
}

// extensionChanges returns the packages to add and to remove, so that a deployment has just these extensions.
// It notes which of a new extension's packages are there already, so that they outlast it.
func extensionChanges(root string, from rpmDeployment, extensions []string) (install, uninstall []string, err error) {
	file := filepath.Join(root, byHandFile)
	content, err := disk.ReadText(file)
	if err != nil {
		return nil, nil, err
	}
	had := extensionsIn(from.Packages)
	coming, going := packagesOf(notAmong(extensions, had)), packagesOf(notAmong(had, extensions))
	noted := strings.Fields(content)
	byHand := append(notAmong(noted, coming), among(coming, from.Packages)...)
	if !slices.Equal(byHand, noted) {
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			return nil, nil, err
		}
		if err := disk.Write(file, []byte(strings.Join(byHand, "\n")+"\n"), 0o600); err != nil {
			return nil, nil, err
		}
	}
	return notAmong(coming, from.Packages), notAmong(going, byHand), nil
}

func among(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(others, name) })
}

func notAmong(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

// flagEach joins each value to a flag that ends in "=", so that none can be taken for a flag itself.
func flagEach(flag string, values []string) []string {
	flags := make([]string, len(values))
	for i, value := range values {
		flags[i] = flag + value
	}
	return flags
}
