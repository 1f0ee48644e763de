package packages

import (
	"slices"
	"strings"
	"testing"
)

func TestTheOSChoosesTheManager(t *testing.T) {
	for _, c := range []struct{ release, programs, want string }{
		{"ID=debian", "apt-get dpkg dnf rpm", "apt"},
		{"ID=linuxmint\nID_LIKE=\"ubuntu debian\"", "apt-get dpkg", "apt"},
		{"ID=debian", "dpkg dnf rpm", "dnf"},
		{"ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"", "apt-get dpkg dnf rpm", "dnf"},
		{"ID=fedora", "dnf dnf5 rpm", "dnf5"},
		{"ID=fedora", "apt-get dpkg", ""},
		{"ID=arch", "pacman", ""},
	} {
		has := func(program string) bool { return slices.Contains(strings.Fields(c.programs), program) }
		if got := parseRelease(c.release).manager(has); got != c.want {
			t.Errorf("%q with %s has %q, want %q", c.release, c.programs, got, c.want)
		}
	}
}
