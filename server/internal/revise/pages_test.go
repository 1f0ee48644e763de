package revise

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/inventory"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/pkglist"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

func (r *rig) list(tx *state.Tx, name string) *record.PackageList {
	list, err := tx.List([]pkglist.Entry{{Name: name, Version: "1"}})
	r.must(err)
	return list
}

func (r *rig) wantPackages(want ...string) {
	r.t.Helper()
	var got []string
	r.state.Peek(func(f *fleet.Fleet) {
		for _, page := range f.Packages.Pages() {
			for e := range f.Packages.All(&record.PackageList{Picks: []*record.PackagePick{{Page: page, Bits: []byte{1}}}}) {
				got = append(got, e.Name)
			}
		}
	})
	if !slices.Equal(got, want) {
		r.t.Errorf("the pages have %v, want %v", got, want)
	}
}

func TestCollectionKeepsThePagesThatListsDrawOn(t *testing.T) {
	r := newRig(t, 0)
	target := r.apply("a")
	r.join("n", target, target)
	r.update(func(f *fleet.Fleet, tx *state.Tx) {
		r.list(tx, "unused")
		tx.PutInventory("n", &record.Inventory{Packages: r.list(tx, "installed")})
		n := f.Nodes["n"].Draft()
		tx.Archive(n, &record.Attempt{Packages: r.list(tx, "archived")})
		n.Attempt.Packages = r.list(tx, "fetched")
		tx.PutNode(n)
		tx.PutVersions(&record.Versions{Rollouts: []*record.RolloutVersions{{Packages: r.list(tx, "proven")}}})
		tx.PutSurvey("orphan", &record.Survey{Lease: r.lease.ID() + 1})
		tx.PutAnswer("orphan", "n", &record.Answer{Changes: r.list(tx, "answered")})
	})
	late, err := r.state.Prepare(time.Now(), func(_ *fleet.Fleet, tx *state.Tx) error {
		tx.PutInventory("n", &record.Inventory{Packages: r.list(tx, "unused")})
		return nil
	})
	r.must(err)
	r.must(r.Collect(t.Context(), time.Now()))
	r.wantPackages("installed", "archived", "fetched", "proven")
	if _, err := r.store.Commit(t.Context(), *late); !errors.Is(err, store.ErrConflict) {
		t.Errorf("storing a list whose page was collected meanwhile: %v", err)
	}

	r.update(func(f *fleet.Fleet, tx *state.Tx) {
		tx.DeleteNode(f.Nodes["n"], "tester")
		tx.PutVersions(nil)
	})
	r.must(r.Collect(t.Context(), time.Now().Add(state.Retention+time.Minute)))
	r.wantPackages()
}

func TestCollectionKeepsAPatchsFailuresOnlyWhileItIsUnderWay(t *testing.T) {
	r := newRig(t, 0)
	hash := r.apply("a").GetHash()
	present := fleet.Latch{Pool: fleet.Worker, Hash: hash, Patch: "present"}
	r.update(func(_ *fleet.Fleet, tx *state.Tx) {
		tx.EditProgress(fleet.Worker, func(p *record.Progress) { p.Patch = &pb.Patch{Id: present.Patch} })
		tx.PutFailure(present, "n", &record.Failure{})
		tx.PutFailure(fleet.Latch{Pool: fleet.Worker, Hash: hash, Patch: "cancelled"}, "n", &record.Failure{})
	})
	r.must(r.Collect(t.Context(), time.Now()))
	r.state.Peek(func(f *fleet.Fleet) {
		if len(f.Failures) != 1 || f.Failures[present] == nil {
			t.Errorf("failures: %v", f.Failures)
		}
	})
}

func TestTheLongestListFitsTheStore(t *testing.T) {
	r := newRig(t, 0)
	entries := make([]pkglist.Entry, inventory.MaxPackages)
	for i := range entries {
		long := fmt.Sprintf("%0200d", i)
		entries[i] = pkglist.Entry{Name: long + ":" + long[:31], Version: long, Next: long}
	}
	for wrote := true; wrote; {
		var err error
		wrote, err = r.state.Try(t.Context(), func(_ *fleet.Fleet, tx *state.Tx) error {
			return tx.AddPages(entries, func(pkglist.Entry) bool { return false })
		})
		r.must(err)
	}
	r.state.Peek(func(f *fleet.Fleet) {
		if list, _ := f.Packages.Find(entries); !slices.Equal(f.Packages.Entries(list), entries) {
			t.Error("the list did not come back")
		}
	})
}
