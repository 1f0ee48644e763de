package restore

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// FromBackup begins an epoch in a store that has just been filled from a backup.
func FromBackup(f *fleet.Fleet, tx *state.Tx, taken time.Time) {
	begin(f, tx, taken, tx.Now, 0, func(e *record.Epoch) { e.BackupTime = timestamppb.New(taken) })
	tx.Audit(fleet.Restorer, fmt.Sprintf("restore revision %d from the backup of %s, %s",
		f.Head.Number, taken.Format(time.RFC3339), consequences))
}

const consequences = "pause every pool, end rolling reboots and patches, void tokens and suspend users"

// begin begins an epoch for a store that has lost what happened between two times. Sweep must follow.
//
// The history leaps past every count that a lost past may have reached, so that no proof from there begins another epoch.
// The clock sees to that, and where it is wrong, floor does.
func begin(f *fleet.Fleet, tx *state.Tx, from, to time.Time, floor int64, also func(*record.Epoch)) {
	count := tx.Leap(max(floor, tx.Now.UnixMicro()))
	tx.EditEpoch(func(e *record.Epoch) {
		e.Number, e.BeganAt, e.Beginning = e.GetNumber()+1, count, true
		e.Gaps = append(f.Epoch.RecentGaps(tx.Now), &record.Gap{StartTime: timestamppb.New(from), EndTime: timestamppb.New(to)})
		also(e)
	})
	// Whoever can read a data directory gets these new credentials, and is then the one admin who can enable the others.
	admin := proto.CloneOf(f.Users[fleet.AdminUser])
	admin.Serial, admin.EnabledAt = rand.Text(), count
	tx.PutUser(admin)
}

// Sweep does as much of an epoch's beginning as one transaction holds. It pauses every pool, and takes nothing for known
// about a node until that has said hello. Any number of servers may be at it together.
func Sweep(f *fleet.Fleet, tx *state.Tx) {
	if !f.Epoch.GetBeginning() {
		return
	}
	tx.RequireEpoch()
	for _, pool := range slices.Sorted(maps.Keys(f.Head.Pools)) {
		if tx.EditProgress(pool, pause); tx.Full() {
			return
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.Nodes)) {
		if n := f.Nodes[name]; !n.GetRestored().GetUnheard() {
			if tx.PutNode(unheard(n.Node)); tx.Full() {
				return
			}
		}
	}
	tx.EditEpoch(func(e *record.Epoch) { e.Beginning = false })
}

func pause(p *record.Progress) {
	p.PausedBy = cmp.Or(p.GetPausedBy(), fleet.Restorer)
	// Nothing tells which nodes have been rebooted or patched since, or whether that was called off.
	if patch := p.GetPatch(); patch != nil && patch.GetUndo() == "" {
		p.LastPatch = patch.GetId()
	}
	fleet.EndTask(p)
	if p.GetSteps() != nil {
		p.Steps.SoakTime, p.Steps.SoakTenure = nil, 0
		p.Steps.HealthRequest = 0
	}
}

func unheard(old *record.Node) *record.Node {
	n := proto.CloneOf(old)
	restored := &record.Restored{
		Unheard: true,
		Hashes:  n.GetRestored().GetHashes(),
		Ran:     cmp.Or(n.GetCurrent().GetHash(), n.GetRestored().GetRan()),
	}
	// A node that had moved on from an earlier backup has not caught up by being in this one.
	if n.GetCurrent() != nil && !fleet.Moved(n) {
		restored.Hashes = append(restored.Hashes, n.GetCurrent().GetHash())
	}
	if fleet.IsOpen(n.GetAttempt()) && n.GetRestored() == nil {
		restored.Hashes = append(restored.Hashes, n.GetAttempt().GetTarget().GetHash())
	}
	n.Restored, n.Session, n.Current, n.Report = restored, nil, nil, nil
	// The slots on record are out of date, so they are no reason to turn a process away.
	n.Process = nil
	n.Keys, n.Trust = nil, nil
	n.Repair = "" // It may have been made since, or called off.
	return n
}
