package pkgversion

import (
	"cmp"
	"regexp"
	"strings"
)

// RPM orders two versions as rpm does. Releases count only if both have one.
func RPM(a, b string) int {
	x, y := splitRPM(a), splitRPM(b)
	order := cmp.Or(compareRPMPart(x[0], y[0]), compareRPMPart(x[1], y[1]))
	if order != 0 || x[2] == "" || y[2] == "" {
		return order
	}
	return compareRPMPart(x[2], y[2])
}

// splitRPM returns the epoch, the version and the release.
func splitRPM(version string) [3]string {
	epoch, rest, ok := strings.Cut(version, ":")
	if !ok {
		epoch, rest = "0", version
	}
	version, release, _ := strings.Cut(rest, "-")
	return [3]string{epoch, version, release}
}

var segment = regexp.MustCompile(`[0-9]+|[A-Za-z]+|[~^]`)

const (
	tilde = iota
	end
	caret
	letters
	digits
)

func compareRPMPart(a, b string) int {
	x, y := append(segment.FindAllString(a, -1), ""), append(segment.FindAllString(b, -1), "")
	for i := range min(len(x), len(y)) {
		order := cmp.Compare(rank(x[i]), rank(y[i]))
		if order == 0 && rank(x[i]) == digits {
			x[i], y[i] = strings.TrimLeft(x[i], "0"), strings.TrimLeft(y[i], "0")
			order = cmp.Compare(len(x[i]), len(y[i]))
		}
		if order = cmp.Or(order, cmp.Compare(x[i], y[i])); order != 0 {
			return order
		}
	}
	return 0
}

func rank(segment string) int {
	switch {
	case segment == "":
		return end
	case segment == "~":
		return tilde
	case segment == "^":
		return caret
	case segment[0] <= '9':
		return digits
	}
	return letters
}
