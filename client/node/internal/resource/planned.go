package resource

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// plannedFiles implements host.PlannedFiles.
type plannedFiles struct {
	Machine
	plan *Plan
}

// entry returns what a final path will hold. A file that has no digest keeps the contents that it has now.
func (f plannedFiles) entry(ctx context.Context, final string) (Entry, error) {
	at, changes := slices.BinarySearchFunc(f.plan.Paths, final, func(c PathChange, final string) int { return strings.Compare(c.Path, final) })
	if !changes {
		return f.observe(ctx, final, false)
	}
	after := f.plan.Paths[at].After
	if after.FromImage {
		return f.concrete(ctx, final, after)
	}
	return after, nil
}

func (f plannedFiles) resolve(ctx context.Context, name string) (string, error) {
	return host.Resolve(name, true, func(final string) (host.Info, error) {
		e, err := f.entry(ctx, final)
		return e.Info, err
	})
}

func (f plannedFiles) Read(ctx context.Context, name string) ([]byte, error) {
	final, err := f.resolve(ctx, name)
	if err != nil {
		return nil, err
	}
	e, err := f.entry(ctx, final)
	switch {
	case err != nil:
		return nil, err
	case e.Kind == hardlink:
		return f.Read(ctx, e.Target)
	case e.Kind != host.File:
		return nil, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	case e.Digest != "":
		return f.settings(ctx, e.Digest)
	}
	if now, err := f.Files.Stat(final); err != nil || now.Kind != host.File { // The plan makes an empty file.
		return nil, err
	}
	var text strings.Builder
	_, err = f.Machine.Read(ctx, final, &text)
	return []byte(text.String()), err
}

func (f plannedFiles) List(ctx context.Context, dir string) ([]string, error) {
	final, err := f.resolve(ctx, dir)
	if err != nil {
		return nil, err
	}
	names, err := f.Files.List(final)
	for _, c := range f.plan.Paths {
		if path.Dir(c.Path) == final {
			names = append(names, path.Base(c.Path))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}
