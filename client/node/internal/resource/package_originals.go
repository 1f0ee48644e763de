package resource

import (
	"context"
	"errors"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// A package manager takes a managed configuration file for an edited one, and puts the package's new version beside it. Without
// Lockstep, that version would have replaced an original that was absent or unedited. So it becomes the original.

// besides are the endings under which dpkg, ucf and rpm leave that version.
var besides = []string{".dpkg-dist", ".ucf-dist", ".rpmnew"}

// versionsBeside returns the digests of the files beside a path, in the order of besides.
func (m Machine) versionsBeside(ctx context.Context, final string) (digests []string, err error) {
	for _, ending := range besides {
		e, err := m.observe(ctx, final+ending, true)
		if err != nil {
			return nil, err
		}
		digests = append(digests, e.Digest)
	}
	return digests, nil
}

// noteReplaceable finds the managed files whose originals a package would replace.
func (p *planner) noteReplaceable(ctx context.Context) error {
	var replaceable []string
	originals := map[string][]byte{}
	for _, c := range p.Packages.First.Paths {
		switch old := p.old.Paths[c.Path]; {
		case !host.Within(c.Path, "/etc") || old.Unit != "":
		case old.Kind == host.Absent:
			replaceable = append(replaceable, c.Path)
		case old.Digest != "":
			if text, err := p.settings(ctx, old.Digest); err == nil { // One that cannot be looked at stays as it is.
				originals[c.Path] = text
			}
		}
	}
	unedited, err := p.Machine.Packages.Unedited(ctx, originals)
	p.Packages.Replaceable = map[string][]string{}
	for _, final := range slices.Concat(replaceable, unedited) {
		digests, unread := p.versionsBeside(ctx, final)
		p.Packages.Replaceable[final], err = digests, errors.Join(err, unread)
	}
	return err
}

// renewOriginals gives a ledger's paths the originals that an installed plan's packages have brought, and returns the former ones.
func (m Machine) renewOriginals(ctx context.Context, paths map[string]ManagedPath, plan *PackagePlan) (map[string]Entry, error) {
	renewed := map[string]Entry{}
	for final, before := range plan.Replaceable {
		if original, undone := plan.Originals[final]; undone {
			renewed[final] = original
		}
		now, err := m.versionsBeside(ctx, final)
		for i := range now {
			if now[i] != "" && now[i] != before[i] && err == nil {
				renewed[final], err = m.Capture(ctx, final+besides[i], true)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	former := map[string]Entry{}
	for final, original := range renewed {
		managed, known := paths[final]
		if !known {
			continue
		}
		if managed.Kind == host.File && original.Kind == host.File { // The file beside has the mode and the owner of the managed one.
			original.Info = managed.Info
		}
		former[final], managed.Entry = managed.Entry, original
		paths[final] = managed
	}
	return former, nil
}
