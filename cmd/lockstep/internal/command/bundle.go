package command

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/bundle"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// bundleTimeout leaves room for the events of a large fleet.
const bundleTimeout = 2 * time.Minute

func (a *app) supportBundle() *cobra.Command {
	var force, hookOutput bool
	cmd := &cobra.Command{
		Use:   "support-bundle FILE",
		Short: "Save status, events, versions and metrics for a bug report",
		Long: `Write one .tar.gz for a bug report. The file has mode 0600, and is written whole or not at all.
FILE may be - for standard output. Viewers may make a bundle.

  status.txt, pools.json,      Every pool, slot and node
  nodes.txt, nodes.json
  events.json                  The latest 100,000 events
  revisions.json, audit.json   Who changed what
  configs.json                 The configs' names, labels and paths
  versions.json                This binary's version, the server's, and how many daemons run each
  metrics.txt                  The metrics of the fleet, and of one server

Whoever makes it, the bundle has only what a viewer gets: the names of nodes, users and paths,
labels, facts, and which step or hook failed. It has no contents, keys, tokens or password
hashes, and nothing that a node said in its own words. An editor can keep those words, hooks'
output included, with --hook-output. Read them before you pass such a bundle on.

A part that cannot be had within 2 minutes is a warning, and is noted in the archive's
README.txt. If no part can be had, the command exits 1.`,
		Example: `  lockstep support-bundle bundle.tar.gz
  lockstep support-bundle - | tar -tz`,
		Args:              arguments,
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) error {
			save, err := a.bundleDestination(args[0], force)
			if err != nil {
				return err
			}
			made, err := bundle.Source{
				Admin: f.Admin(), HookOutput: hookOutput,
				Within: func(ctx context.Context, calls func(context.Context) error) error {
					return f.within(ctx, bundleTimeout, calls)
				},
			}.Collect(ctx, time.Now())
			if err != nil {
				return err
			}
			for _, gap := range made.Gaps {
				a.warn(gap)
			}
			if hookOutput {
				a.warn("the bundle has what hooks printed, which may be secret; read it before you pass it on")
			}
			return save(made.Archive)
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace FILE if it exists")
	cmd.Flags().BoolVar(&hookOutput, "hook-output", false, "keep what programs printed on nodes, which may be secret")
	return cmd
}

// bundleDestination refuses a place that will not do before the server is asked anything.
func (a *app) bundleDestination(path string, force bool) (save func([]byte) error, err error) {
	if path == "-" {
		if a.terminal != nil {
			return nil, usageError("the bundle is not text; name a file, or redirect standard output")
		}
		return func(data []byte) error {
			_, err := a.stdout.Write(data)
			return err
		}, nil
	}
	taken, write := fmt.Errorf("%s exists; choose another name, or pass --force to replace it", path), disk.Create
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file; name one, or - for standard output", path)
	} else if err == nil && !force {
		return nil, taken
	}
	if force {
		write = disk.Write
	}
	return func(data []byte) error {
		if err := write(path, data, 0o600); errors.Is(err, fs.ErrExist) {
			return taken
		} else if cause, ok := errors.AsType[*fs.PathError](err); ok {
			return fmt.Errorf("cannot write %s: %w", path, cause.Err) // Its own path is that of a temporary file.
		} else if err != nil {
			return fmt.Errorf("cannot write %s: %w", path, err)
		}
		a.say("wrote " + path)
		return nil
	}, nil
}
