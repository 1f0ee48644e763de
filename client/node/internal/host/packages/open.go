package packages

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/facts"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/apt"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/dnf"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/store"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

var (
	errImage = errors.New("this machine boots an OS image, whose packages cannot be changed one by one; " +
		"build them into the image, or use a MachineConfig's extensions")
	errReadOnly = errors.New("/usr is read-only on this machine, so no package can be installed; " +
		"build the packages into its image, or mount /usr for writing and restart lockstep-node")
	errNoManager = errors.New("this machine has neither apt nor dnf, which are the package managers that Lockstep can use")
)

// Open returns the machine's package manager, or says why it has none that can be used. It runs nothing and changes nothing.
func Open(stateDir string) (host.Packages, error) {
	if _, err := os.Stat("/run/ostree-booted"); err == nil {
		return nil, errImage
	}
	var usr unix.Statfs_t
	if unix.Statfs("/usr", &usr) == nil && usr.Flags&unix.ST_RDONLY != 0 {
		return nil, errReadOnly
	}
	text, err := disk.ReadText("/etc/os-release")
	if text == "" && err == nil {
		text, err = disk.ReadText("/usr/lib/os-release")
	}
	if err != nil {
		return nil, err
	}
	release, s := parseRelease(text), store.Store(filepath.Join(stateDir, "packages"))
	var d driver.Driver
	switch name := release.manager(tool.Has); name {
	case "":
		return nil, errNoManager
	case "apt":
		d = apt.New(s)
	default:
		d = dnf.New(s, name)
	}
	return &manager{driver: d, store: s, release: release}, nil
}

// osRelease has the fields of os-release.
type osRelease map[string]string

func parseRelease(text string) osRelease { return facts.ParseRelease(text) }

// manager goes by the OS, since either family has packages of the other's tools.
func (r osRelease) manager(has func(program string) bool) string {
	family := strings.Fields(r["ID"] + " " + r["ID_LIKE"])
	rpms := slices.ContainsFunc(family, func(id string) bool { return id == "fedora" || id == "rhel" || id == "centos" })
	switch {
	case !rpms && has("apt-get") && has("dpkg"):
		return "apt"
	case has("dnf5") && has("rpm"):
		return "dnf5"
	case has("dnf") && has("rpm"):
		return "dnf"
	}
	return ""
}
