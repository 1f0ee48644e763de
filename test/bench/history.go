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
	Command string  `json:"command"`
	Seconds float64 `json:"seconds"`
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
	if err := f.restartWithHistory(ctx, audits); err != nil {
		return nil, err
	}
	cliBefore, err := f.cliAtRest(ctx)
	if err != nil {
		return nil, err
	}
	serverBefore, err := f.leanRSS(ctx)
	if err != nil {
		return nil, err
	}
	for _, c := range commands {
		measured, err := f.measure(ctx, c, serverBefore)
		if err != nil {
			return nil, fmt.Errorf("lockstep %v: %w", c.args, err)
		}
		measured.CLIAddedMiB = round(max(measured.CLIPeakMiB-cliBefore, 0))
		figures = append(figures, measured)
	}
	return figures, nil
}

// restartWithHistory returns once every node is connected again.
func (f *fleet) restartWithHistory(ctx context.Context, audits int) error {
	f.mayLoseSessions.Store(true)
	f.stop()
	if err := f.fillHistory(ctx, audits); err != nil {
		return err
	}
	f.flags = append(f.flags, "--profiling") // leanRSS needs it.
	if err := f.start(); err != nil {
		return err
	}
	return until(ctx, "every node is back", func() bool { return f.returned.Load() >= int64(f.size) })
}

// startCLI starts the lockstep command as the admin, and returns its standard output.
func (f *fleet) startCLI(ctx context.Context, stderr io.Writer, args ...string) (*exec.Cmd, io.Reader, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(f.bench.bin, "lockstep"), args...)
	cmd.Stderr, cmd.Env = stderr, append(os.Environ(), "LOCKSTEP_CONFIG="+f.bench.path("data/admin.yaml"))
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, nil, err
	}
	return cmd, output, cmd.Start()
}

// cliAtRest returns the RSS of a command that has listed one node. It is a watch, so that it stays to be weighed.
func (f *fleet) cliAtRest(ctx context.Context) (float64, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	cmd, output, err := f.startCLI(ctx, nil, "get", "nodes", nodeName(0), "--watch")
	if err != nil {
		return 0, err
	}
	defer func() { stop(); _ = cmd.Wait() }() // It reports only that it was killed.
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		return 0, fmt.Errorf("watching a node: %w", err)
	}
	proc, err := procfs.NewProc(cmd.Process.Pid)
	if err != nil {
		return 0, err
	}
	status, err := proc.NewStatus()
	return mib(float64(status.VmHWM)), err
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

// measure runs a command, and fails unless its output is complete.
func (f *fleet) measure(ctx context.Context, c longList, serverBefore float64) (r longListFigures, _ error) {
	var stderr bytes.Buffer
	began := time.Now()
	cmd, output, err := f.startCLI(ctx, &stderr, c.args...)
	if err != nil {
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
