package pkglist

import (
	"errors"
	"fmt"

	"github.com/lockstep-fleet/lockstep/internal/inventory"
	"github.com/lockstep-fleet/lockstep/internal/pkgname"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var errTooLong = fmt.Errorf("a list has at most %d packages", inventory.MaxPackages)

// OfInventory returns the entries of what a node says that it has installed. It leaves out a package with an impossible
// name or version, since the machine's owner cannot help that, and the rest is still worth knowing.
func OfInventory(packages []*pb.InstalledPackage) ([]Entry, error) {
	if len(packages) > inventory.MaxPackages {
		return nil, errTooLong
	}
	entries := make([]Entry, 0, len(packages))
	for _, p := range packages {
		e := Entry{Name: p.GetName(), Version: p.GetVersion(), Next: p.GetUpgrade(), Fixed: p.GetHeld()}
		e.Security = p.GetSecurity() && e.Next != ""
		if e.Version != "" && e.check() == nil {
			entries = append(entries, e)
		}
	}
	return distinct(entries), nil
}

// OfChanges returns the entries of what a node says that it would change. Other nodes are held to these, so one that is
// impossible makes the whole list an error.
func OfChanges(changes []*pb.PackageChange) ([]Entry, error) {
	if len(changes) > inventory.MaxPackages {
		return nil, errTooLong
	}
	entries, after := make([]Entry, len(changes)), map[string]string{}
	for i, c := range changes {
		e := Entry{Name: c.GetName(), Version: c.GetBefore(), Next: c.GetAfter(), Fixed: c.GetFixed()}
		if err := e.check(); err != nil {
			return nil, err
		}
		if entries[i] = e; !e.Binds() {
			continue
		}
		if other, twice := after[e.Name]; twice && other != e.Next {
			return nil, fmt.Errorf("package %s cannot go to both %s and %s", e.Name, other, e.Next)
		}
		after[e.Name] = e.Next
	}
	return distinct(entries), nil
}

func (e Entry) check() error {
	if err := pkgname.Check(e.Name); err != nil {
		return err
	}
	if e.Version == "" && e.Next == "" {
		return errors.New("package " + e.Name + " has no version")
	}
	for _, version := range []string{e.Version, e.Next} {
		if version == "" {
			continue
		}
		if err := pkgname.CheckVersion(version); err != nil {
			return err
		}
	}
	return nil
}

func distinct(entries []Entry) []Entry {
	seen, kept := make(map[Entry]bool, len(entries)), entries[:0]
	for _, e := range entries {
		if !seen[e] {
			seen[e] = true
			kept = append(kept, e)
		}
	}
	return kept
}

// Binds says whether a change leads to a version that the other nodes of its rollout must take too.
func (e Entry) Binds() bool { return e.Next != "" && !e.Fixed }

// Waits says whether an installed package has an upgrade that a patch would take.
func (e Entry) Waits() bool { return e.Next != "" && !e.Fixed }

// Changes returns entries as the API has changes.
func Changes(entries []Entry) []*pb.PackageChange {
	var changes []*pb.PackageChange
	for _, e := range entries {
		changes = append(changes, &pb.PackageChange{Name: e.Name, Before: e.Version, After: e.Next, Fixed: e.Fixed})
	}
	return changes
}
