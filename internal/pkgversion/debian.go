// Package pkgversion orders the versions of packages.
package pkgversion

import (
	"cmp"
	"strings"
)

// Debian orders two versions as dpkg does.
func Debian(a, b string) int {
	x, y := splitDebian(a), splitDebian(b)
	return cmp.Or(compareDebianPart(x[0], y[0]), compareDebianPart(x[1], y[1]), compareDebianPart(x[2], y[2]))
}

// splitDebian returns the epoch, the upstream version and the revision.
func splitDebian(version string) (parts [3]string) {
	if epoch, rest, ok := strings.Cut(version, ":"); ok {
		parts[0], version = epoch, rest
	}
	if dash := strings.LastIndex(version, "-"); dash >= 0 {
		version, parts[2] = version[:dash], version[dash+1:]
	}
	parts[1] = version
	return parts
}

func compareDebianPart(a, b string) int {
	for a != "" || b != "" {
		for weight(a) != 0 || weight(b) != 0 {
			if order := cmp.Compare(weight(a), weight(b)); order != 0 {
				return order
			}
			a, b = a[1:], b[1:]
		}
		var x, y string
		x, a = cutNumber(a)
		y, b = cutNumber(b)
		if order := cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y)); order != 0 {
			return order
		}
	}
	return 0
}

// weight ranks a string's first character. A digit and the end both weigh nothing.
func weight(s string) int {
	switch {
	case s == "" || s[0] >= '0' && s[0] <= '9':
		return 0
	case s[0] == '~':
		return -1
	case s[0]|0x20 >= 'a' && s[0]|0x20 <= 'z':
		return int(s[0])
	}
	return int(s[0]) + 256
}

func cutNumber(s string) (number, rest string) {
	rest = strings.TrimLeft(s, "0123456789")
	return strings.TrimLeft(s[:len(s)-len(rest)], "0"), rest
}
