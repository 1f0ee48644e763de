package revoked

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/client/node/internal/pathwatch"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// sweepEvery is how often the files are swept while a key is revoked, if anything that a sweep goes by may have changed.
	sweepEvery = 750 * time.Millisecond
	// longestRest is the most time between two sweeps, whatever has changed.
	longestRest = 10 * time.Second
	// listEvery is how often a directory service is asked for its users.
	listEvery = 5 * time.Minute
)

// listing is what a directory service last said.
type listing struct {
	asked bool
	rows  string
	err   error
}

// Watch sweeps now, and again and again until ctx ends. It needs no server.
func (f *Filter) Watch(ctx context.Context) {
	const restFactor = 20 // On a machine with very many accounts, sweeps must not take a whole core.
	inputs := inputWatch{files: f.files, watcher: pathwatch.New(f.files, f.log)}
	defer inputs.watcher.Close()
	f.Sweep(ctx)
	for rest, swept := sweepEvery, time.Now(); backoff.Sleep(ctx, rest); {
		began := time.Now()
		f.mu.Lock()
		idle := len(f.revoked)+len(f.Removed) == 0 && f.unsaved == nil && f.swept == f.Version
		paths := f.inputs
		f.mu.Unlock()
		if !idle && (paths == nil || inputs.changed(paths) || began.Sub(swept)+sweepEvery > longestRest) {
			f.Sweep(ctx)
			swept = began
		}
		rest = min(max(sweepEvery, restFactor*(time.Since(began)-time.Second)), longestRest)
	}
}

// WatchDirectory keeps the users of a directory service known while a key is revoked. No sweep waits for that service.
func (f *Filter) WatchDirectory(ctx context.Context) {
	for due := time.Now(); f.directory != nil && backoff.Sleep(ctx, sweepEvery/3); {
		f.mu.Lock()
		listed, inForce := f.listed, len(f.revoked) > 0
		f.mu.Unlock()
		if !inForce || listed.asked && time.Now().Before(due) {
			continue
		}
		rows, err := f.directory(ctx)
		if due = time.Now().Add(listEvery); err != nil {
			err, due = fmt.Errorf("listing the users: %w", err), time.Now().Add(listEvery/30)
			rows = strings.Join(slices.Compact(slices.Sorted(slices.Values(strings.Split(listed.rows+"\n"+rows, "\n")))), "\n")
		}
		f.mu.Lock()
		f.listed = listing{true, rows, err}
		f.mu.Unlock()
		f.Sweep(ctx)
	}
}

// Report says how far the machine is. It names a version only once a sweep has applied all of it.
func (f *Filter) Report() *pb.KeyReport {
	f.mu.Lock()
	defer f.mu.Unlock()
	return &pb.KeyReport{Version: f.swept, Problem: f.problem}
}

func (f *Filter) list() List {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.List
}

// Take adds a server's answer to the list, and applies it.
func (f *Filter) Take(ctx context.Context, answer *pb.KeyList) {
	f.sweeping.Lock()
	f.mu.Lock()
	f.List = f.With(answer)
	f.revoked, f.listed.asked = sshkey.Revoked(f.Entries), false
	for p := range f.seen {
		f.seen[p] = sighting{}
	}
	f.save()
	f.mu.Unlock()
	f.sweeping.Unlock()
	f.Sweep(ctx)
}

// Follow keeps the list the same as the server's, and tells the server how far the machine is, until ctx ends.
func (f *Filter) Follow(ctx context.Context, line *link.Link) {
	var sent *pb.KeyReport
	for ctx.Err() == nil {
		assigned, changed := line.Assignment()
		var err error
		if assigned != nil && assigned.GetKeyList() != f.list().Version {
			if err = f.fetch(ctx, line); err == nil {
				continue
			}
		}
		report := f.Report()
		if link.Refused(err) {
			report.Problem = "fetching the list: " + err.Error()
		}
		if assigned != nil && Owed(report, sent, assigned) {
			if err := line.ReportKeys(ctx, report); err == nil || link.Refused(err) {
				sent = report
			}
		}
		if err != nil {
			backoff.Sleep(ctx, sweepEvery)
			continue
		}
		select {
		case <-changed:
		case <-f.sweeps:
		case <-ctx.Done():
		}
	}
}

// CatchUp fetches the list unless it is the server's already. An update calls it first, so that it does not race with Follow
// and write a key that was revoked while the node was away.
func (f *Filter) CatchUp(ctx context.Context, line *link.Link) error {
	assigned, _ := line.Assignment()
	if version := assigned.GetKeyList(); version == "" || version == f.list().Version {
		return nil
	}
	if err := f.fetch(ctx, line); err != nil {
		return fmt.Errorf("fetching the list of revoked keys: %w", err)
	}
	return nil
}

func (f *Filter) fetch(ctx context.Context, line *link.Link) error {
	for _, handBack := range []bool{false, true} {
		answer, err := line.KeyList(ctx, f.list().Request(handBack))
		if err != nil {
			return err
		}
		if !answer.GetUnknownVersion() {
			f.Take(ctx, answer)
			return nil
		}
	}
	return errors.New("the server did not take the node's list")
}
