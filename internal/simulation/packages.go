package simulation

// Package is one of the packages that a machine can have.
type Package int

// The packages. Every machine has the two libraries, which patches upgrade. A config brings the tool.
const (
	LibA Package = iota
	LibB
	Tool
)

// PackageNames are by Package.
var PackageNames = [...]string{"liba", "libb", "tool"}

// Versions has a version of each package, counted from 1. 0 means that the package is not installed.
type Versions [len(PackageNames)]int

// PackageFlaw is what is wrong with one version of a package.
type PackageFlaw int

// The flaws of packages.
const (
	Works PackageFlaw = iota
	FailsToInstall
	FailsHealth
)

// Mirror is the repository of all machines.
type Mirror struct {
	// Oldest and Latest bound the versions that it offers.
	Oldest, Latest Versions
	// Flaws are by package, and then by version.
	Flaws [len(PackageNames)]map[int]PackageFlaw
}

// NewMirror returns a mirror with the first version of each package.
func NewMirror() *Mirror {
	m := &Mirror{}
	for p := range PackageNames {
		m.Oldest[p], m.Latest[p], m.Flaws[p] = 1, 1, map[int]PackageFlaw{}
	}
	return m
}

// Has says whether any of some versions has a flaw.
func (m *Mirror) Has(flaw PackageFlaw, versions Versions) bool {
	for p, version := range versions {
		if m.Flaws[p][version] == flaw {
			return true
		}
	}
	return false
}
