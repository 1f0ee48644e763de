package resource

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// reserved are the trees that no config may write to, whatever links lead there.
var reserved = []string{"/dev", "/proc", "/sys", host.StateDir}

// View is the machine's tree as an update will leave it, as far as that is known yet. A path holds its goal, or else its
// original, or else what is on the disk or will come with a user's home.
type View struct {
	Machine
	old   *Ledger
	goals map[string]goal // by final path
	homes []home
}

// goal is what a final path should hold, and what the ledger is to keep of it. A path that is given back has no Want there.
type goal struct {
	Entry
	record ManagedPath
}

func (m Machine) view(old *Ledger) *View {
	return &View{Machine: m, old: old, goals: map[string]goal{}}
}

// Disk returns the view of the tree as it is.
func (m Machine) Disk() *View { return m.view(&Ledger{}) }

func (v *View) entry(final string) (Entry, error) {
	if g, ok := v.goals[final]; ok {
		return g.Entry, nil
	}
	managed, known, err := v.managed(final)
	if !known && err == nil {
		managed.Info, err = v.Files.Stat(final)
	}
	if err == nil && managed.Kind == host.Absent {
		managed.Info, _, err = v.made(final)
	}
	return managed.Entry, err
}

func (v *View) stat(final string) (host.Info, error) {
	e, err := v.entry(final)
	return e.Info, err
}

// managed returns what the ledger has of a path. It forgets a directory that Lockstep made only to hold things if someone has
// put something else in its place, such as a link to a larger disk. That is theirs.
func (v *View) managed(final string) (m ManagedPath, known bool, err error) {
	if m, known = v.old.Paths[final]; known && m.container() {
		if now, err := v.Files.Stat(final); err != nil || now.Kind != host.Absent && now.Kind != host.Directory {
			return ManagedPath{}, false, err
		}
	}
	return m, known, nil
}

// Resolve returns the final path for a name in a config. The last component is followed only if asked.
func (v *View) Resolve(name string, followLast bool) (string, error) {
	final, err := host.Resolve(name, followLast, v.stat)
	if err != nil {
		return "", err
	}
	own := strings.HasPrefix(path.Base(final), host.ScratchPrefix) || strings.Contains(final+"/", "/"+host.UndoDir+"/")
	if own || final == "/" || slices.ContainsFunc(reserved, func(tree string) bool { return host.Within(final, tree) }) {
		return "", fmt.Errorf("%s leads to %s, which a config may not change", name, final)
	}
	return final, nil
}

// follow returns what a name leads to. A name that leads nowhere, or through a link that is not trusted, holds nothing.
func (v *View) follow(name string) (final string, e Entry) {
	final, err := host.Resolve(name, true, v.stat)
	if err == nil {
		e, _ = v.entry(final)
	}
	return final, e
}

// List returns the names in a directory, sorted, and none for anything else.
func (v *View) List(dir string) (names []string) {
	final, e := v.follow(dir)
	if e.Kind != host.Directory && e.Kind != host.Absent { // It may be yet to get a goal, as the holder of one.
		return nil
	}
	names, _ = v.Files.List(final)
	for _, other := range slices.AppendSeq(slices.Collect(maps.Keys(v.goals)), maps.Keys(v.old.Paths)) {
		if rest, below := strings.CutPrefix(other, final+"/"); below {
			name, _, _ := strings.Cut(rest, "/")
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Text returns the contents of the file that a name leads to, and none for anything else.
func (v *View) Text(ctx context.Context, name string) (string, error) {
	var data []byte
	var err error
	if final, e := v.follow(name); e.Digest != "" {
		data, err = v.settings(ctx, e.Digest)
	} else if e.Kind == host.File {
		data, err = v.Files.Read(final)
	}
	if errors.Is(err, errTooLarge) {
		return "", nil
	}
	return string(data), err
}
