package main

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
)

// What a server keeps, and what a bundle takes of that.
const (
	keptAttempts   = 33
	keptAudits     = 10_000
	eventsInBundle = 100_000
)

// longListFigures are those of one command on a fleet with full history.
type longListFigures struct {
	Command string `json:"command"`
	// Connected says that the nodes are connected. Otherwise the server is started for this command alone, and no node finds it.
	Connected bool    `json:"connected"`
	Seconds   float64 `json:"seconds"`
	// ServerAddedMiB is the server's highest RSS during the command, less its RSS before its first list, with its garbage given back.
	ServerAddedMiB float64 `json:"serverAddedMiB"`
	// CLIPeakMiB is the command's highest RSS, the binary's own pages included.
	CLIPeakMiB float64 `json:"cliPeakMiB"`
	// CLIAddedMiB is that, less the highest RSS of a command that lists one node.
	CLIAddedMiB float64 `json:"cliAddedMiB"`
}

// longList is a command, and how many lines of its output must have each text.
type longList struct {
	args []string
	want map[string]int
}

// longLists fills the history of a fleet that has had one rollout, and measures the commands that list it.
func (f *fleet) longLists(ctx context.Context) (figures []longListFigures, _ error) {
	audits, events := min(f.size, keptAudits), f.size*keptAttempts*len(wholeUpdate)
	commands := []longList{
		{[]string{"get", "nodes"}, map[string]int{"node-": f.size}},
		{[]string{"get", "nodes", "-o", "json"}, map[string]int{`"joinTime"`: f.size}},
		{[]string{"get", "events"}, map[string]int{" node-": events, " Done ": f.size * keptAttempts}},
		{[]string{"get", "events", "-o", "json"}, map[string]int{`"attempt"`: events}},
		{[]string{"audit"}, map[string]int{" filler ": audits, "join node ": audits}},
		{[]string{"support-bundle", "-"}, map[string]int{
			`"joinTime"`: f.size, `"attempt"`: min(events, eventsInBundle), `"filler"`: audits, "the bundle lacks": 0,
		}},
	}
	measure := func(commands []longList, connected bool) error {
		short, err := f.measure(ctx, longList{[]string{"get", "nodes", nodeName(0), "-o", "name"}, map[string]int{"node-": 1}}, 0)
		if err != nil {
			return err
		}
		before, err := f.leanRSS(ctx)
		if err != nil {
			return err
		}
		for _, c := range commands {
			measured, err := f.measure(ctx, c, before)
			if err != nil {
				return fmt.Errorf("lockstep %v: %w", c.args, err)
			}
			measured.Connected, measured.CLIAddedMiB = connected, round(measured.CLIPeakMiB-short.CLIPeakMiB)
			figures = append(figures, measured)
		}
		return nil
	}

	f.flags = append(f.flags, "--profiling") // leanRSS needs it.
	f.mayLoseSessions.Store(true)
	f.stop()
	if err := f.fillHistory(ctx, audits); err != nil {
		return nil, err
	}
	unknownToNodes, err := freeAddress()
	if err != nil {
		return nil, err
	}
	knownToNodes := f.address
	for i := range commands {
		if err := f.startAt(ctx, unknownToNodes); err != nil {
			return nil, err
		}
		if err := measure(commands[i:i+1], false); err != nil {
			return nil, err
		}
		f.stop()
	}
	if err := f.startAt(ctx, knownToNodes); err != nil {
		return nil, err
	}
	if err := until(ctx, "every node is back", func() bool { return f.returned.Load() >= int64(f.size) }); err != nil {
		return nil, err
	}
	err = measure(commands, true)
	return figures, err
}

// fillHistory runs a program on the stopped server's data, since only the server's own packages can write its records.
func (f *fleet) fillHistory(ctx context.Context, audits int) error {
	fill := exec.CommandContext(ctx, "go", "run", "github.com/lockstep-fleet/lockstep/server/internal/state/fillhistory",
		"-data-dir", f.bench.path("data"), "-audits", strconv.Itoa(audits))
	if out, err := fill.CombinedOutput(); err != nil {
		return fmt.Errorf("filling the history: %w\n%s", err, out)
	}
	return nil
}

// leanRSS returns the server's RSS once it has collected its garbage and given the pages back. A list could otherwise hide in
// the memory that the server's start has left free.
func (f *fleet) leanRSS(ctx context.Context) (float64, error) {
	for last := math.Inf(1); ; {
		if _, err := f.get(ctx, "/debug/pprof/heap?gc=1"); err != nil {
			return 0, err
		}
		if err := sleep(ctx, 100*time.Millisecond+time.Duration(f.size)*200*time.Microsecond); err != nil {
			return 0, err
		}
		now, err := f.footprint()
		if err != nil || now.rss > last-1 {
			return now.rss, err
		}
		last = now.rss
	}
}

func (f *fleet) startAt(ctx context.Context, address string) error {
	f.address = address
	if err := f.start(); err != nil {
		return err
	}
	return until(ctx, "the server serves", func() bool { _, err := f.get(ctx, "/readyz"); return err == nil })
}

// measure runs a command, and fails unless its output is complete.
func (f *fleet) measure(ctx context.Context, c longList, serverBefore float64) (r longListFigures, _ error) {
	cmd := exec.CommandContext(ctx, filepath.Join(f.bench.bin, "lockstep"), c.args...)
	var stderr bytes.Buffer
	cmd.Stderr, cmd.Env = &stderr, append(os.Environ(), "LOCKSTEP_CONFIG="+f.bench.path("data/admin.yaml"))
	output, err := cmd.StdoutPipe()
	if err != nil {
		return r, err
	}
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return r, err
	}
	r.Command = strings.Join(c.args, " ")
	running, ended := context.WithCancel(ctx)
	var sampler errgroup.Group
	sampler.Go(func() error { return f.sample(running, cmd.Process.Pid, serverBefore, &r) })
	got, err := countLines(output, c)
	_, _ = io.Copy(io.Discard, output) // Wait says why a command broke off.
	ended()
	if err := errors.Join(sampler.Wait(), cmd.Wait(), err); err != nil {
		return r, fmt.Errorf("%w: %s", err, &stderr)
	}
	r.Seconds = seconds(time.Since(began))
	for text, want := range c.want {
		if got[text] != want {
			return r, fmt.Errorf("%d lines have %q, and %d should", got[text], text, want)
		}
	}
	return r, nil
}

// sample follows the memory of the server and of a command until ctx ends. The kernel's account of a child that has ended will
// not do, since it includes what the parent had at the fork.
func (f *fleet) sample(ctx context.Context, pid int, serverBefore float64, r *longListFigures) error {
	cli, err := procfs.NewProc(pid)
	if err != nil {
		return err
	}
	for again := true; again; again = sleep(ctx, 5*time.Millisecond) == nil {
		server, err := f.footprint()
		if err != nil {
			return err
		}
		r.ServerAddedMiB = max(r.ServerAddedMiB, round(server.rss-serverBefore))
		if status, err := cli.NewStatus(); err == nil { // It fails if the command ends during the read.
			r.CLIPeakMiB = max(r.CLIPeakMiB, mib(float64(status.VmHWM)))
		}
	}
	return nil
}

// countLines counts the lines that have each of the wanted texts. For a bundle, those are the lines of all its files.
func countLines(output io.Reader, c longList) (map[string]int, error) {
	counts := map[string]int{}
	count := func(text io.Reader) error {
		lines := bufio.NewScanner(text)
		for lines.Scan() {
			for wanted := range c.want {
				if bytes.Contains(lines.Bytes(), []byte(wanted)) {
					counts[wanted]++
				}
			}
		}
		return lines.Err()
	}
	if c.args[0] != "support-bundle" {
		return counts, count(output)
	}
	plain, err := gzip.NewReader(output)
	for archive := tar.NewReader(plain); err == nil; {
		if _, err = archive.Next(); errors.Is(err, io.EOF) {
			return counts, nil
		} else if err == nil {
			err = count(archive)
		}
	}
	return nil, err
}
