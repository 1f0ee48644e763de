// Package programs runs a real host's checks and commands, and finds the services that run replaced code.
package programs

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

// Real implements host.Programs.
type Real struct{}

// Has implements host.Programs.
func (Real) Has(program string) bool { return tool.Has(program) }

// Run implements host.Programs. Its error has no argument, since one may be a secret.
func (Real) Run(ctx context.Context, _ host.Purpose, command []string) error {
	var output, errs tool.Tail // Apart, since podman's generator goes on printing units after its error.
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = tool.Environment(), &output, &errs
	err := tool.Execute(ctx, cmd)
	if err == nil {
		return nil
	} else if said := text.Line(string(errs) + string(output)); said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return fmt.Errorf("%s: %w", command[0], err)
}

// Complaints implements host.Programs.
func (Real) Complaints(ctx context.Context, command []string, pattern *regexp.Regexp) (lines []string, err error) {
	var output strings.Builder
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(tool.Environment(), "LC_ALL=C"), &output, &output
	if err := tool.Execute(ctx, cmd); err != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Exited()) {
		return nil, fmt.Errorf("%s: %w", command[0], err)
	}
	for line := range strings.Lines(output.String()) {
		if pattern.MatchString(line) {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines, ctx.Err()
}

// Stale implements host.Programs. It passes over a container's processes, whose paths are not the machine's.
func (Real) Stale(ctx context.Context, paths []string) ([]string, error) {
	root, err := os.Stat("/")
	if err != nil {
		return nil, err
	}
	replaced, units := map[string]bool{}, map[string]bool{}
	for _, p := range paths {
		replaced[p] = true
	}
	processes, err := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		// A process may end at any moment, and then has nothing to say.
		if its, err := os.Stat(process + "/root"); err != nil || !os.SameFile(root, its) || ctx.Err() != nil {
			continue
		}
		mappings, _ := os.ReadFile(process + "/maps")
		groups, _ := os.ReadFile(process + "/cgroup")
		if unit := serviceOf(string(groups)); unit != "" && slices.ContainsFunc(deleted(string(mappings)), func(p string) bool { return replaced[p] }) {
			units[unit] = true
		}
	}
	if err == nil {
		err = ctx.Err()
	}
	return slices.Sorted(maps.Keys(units)), err
}

// deleted lists the files in /proc/PID/maps that hold code and are gone, by the names under which they were installed.
func deleted(mappings string) (paths []string) {
	for line := range strings.Lines(mappings) {
		line, gone := strings.CutSuffix(line, " (deleted)\n")
		fields := strings.Fields(line)
		if start := strings.Index(line, " /"); gone && start >= 0 && strings.Contains(fields[1], "x") {
			file, _, _ := strings.Cut(line[start+1:], ";") // rpm unpacks under a name that ends so.
			paths = append(paths, strings.TrimSuffix(strings.TrimSuffix(file, ".dpkg-new"), ".dpkg-tmp"))
		}
	}
	return paths
}

// serviceOf returns the system's service that /proc/PID/cgroup names, or "".
func serviceOf(groups string) string {
	for line := range strings.Lines(groups) {
		if !strings.HasPrefix(line, "0::") && !strings.Contains(line, ":name=systemd:") {
			continue
		}
		_, below, _ := strings.Cut(strings.TrimSpace(line), "/system.slice/")
		for name := range strings.SplitSeq(below, "/") {
			if path.Ext(name) == ".service" {
				return name
			}
		}
	}
	return ""
}
