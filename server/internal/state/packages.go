package state

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/pkglist"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

const (
	// pagesAtOnce of the largest pages fit in one transaction.
	pagesAtOnce = 4
	// archiveEvery is how long a page that only earlier attempts draw on is taken to be needed still.
	archiveEvery = 24 * time.Hour
)

// ErrTooManyPackages means that the lists of packages have reached the bound on their size.
var ErrTooManyPackages = errors.New("the server has no room for more names and versions of packages")

// AddPages writes some of the entries that no page has, other than those that it is told to skip.
func (tx *Tx) AddPages(entries []pkglist.Entry, skip func(pkglist.Entry) bool) error {
	_, missing := tx.fleet.Packages.Split(entries)
	_, err := tx.putPages(slices.DeleteFunc(missing, skip), pagesAtOnce*pkglist.PageSize)
	return err
}

// List returns entries as a list for a record of this transaction, and writes those that no page has. A long list should
// have been through AddPages. The list of no entries is nil.
func (tx *Tx) List(entries []pkglist.Entry) (*record.PackageList, error) {
	if len(entries) == 0 {
		return nil, nil
	}
	list, missing := tx.fleet.Packages.Split(entries)
	picks, err := tx.putPages(missing, len(missing))
	tx.usePages()
	return &record.PackageList{Picks: append(list.GetPicks(), picks...)}, err
}

func (tx *Tx) putPages(missing []pkglist.Entry, limit int) (picks []*record.PackagePick, err error) {
	if len(missing) == 0 {
		return nil, nil
	}
	if !tx.fleet.Packages.HasRoom(missing) {
		return nil, ErrTooManyPackages
	}
	tx.usePages()
	raise(&tx.replica.sequence, tx.fleet.Packages.LastPage())
	for some := range slices.Chunk(missing[:min(len(missing), limit)], pkglist.PageSize) {
		page, pick := pkglist.NewPage(tx.Sequence(), some)
		tx.Require(store.Condition{Key: pageKey(pick.GetPage())})
		tx.put(pageKey(pick.GetPage()), page)
		picks = append(picks, pick)
	}
	return picks, nil
}

// usePages keeps this transaction and a collection of pages from both committing.
func (tx *Tx) usePages() {
	tx.requireUnchanged(pagesCollectedKey)
	if !slices.Contains(tx.txn.Touch, pagesUsedKey) {
		tx.txn.Touch = append(tx.txn.Touch, pagesUsedKey)
	}
}

// PutInventory writes what a node has installed.
func (tx *Tx) PutInventory(node string, inventory *record.Inventory) {
	tx.RequireNode(node)
	tx.put(inventoryPrefix+node, inventory)
}

// RequireVersions makes the transaction depend on the record of proven versions.
func (tx *Tx) RequireVersions() { tx.requireUnchanged(provenKey) }

// PutVersions writes the record of proven versions, unless it is the mirror's own.
func (tx *Tx) PutVersions(versions *record.Versions) {
	if versions == tx.fleet.Versions {
		return
	}
	tx.RequireVersions()
	if len(versions.GetRollouts()) == 0 {
		tx.delete(provenKey)
		return
	}
	tx.usePages()
	tx.put(provenKey, versions)
}

// CollectPages deletes the pages that no list draws on. It gives way with store.ErrConflict to anyone who stores a list.
// Only one may run at a time.
func (s *State) CollectPages(ctx context.Context, now time.Time) error {
	var unused []int64
	var quiet store.Condition
	err := s.Read(ctx, func(f *fleet.Fleet) error {
		used := f.PagesInUse()
		unused = slices.DeleteFunc(f.Packages.Pages(), func(page int64) bool { return used[page] })
		quiet = store.Condition{Key: pagesUsedKey, Version: s.versions[pagesUsedKey]}
		return nil
	})
	// The archive is large, so it is not read again for the sake of pages that it drew on a short while ago.
	spared := func(page int64) bool { return s.archivedPages[page] }
	if now.Sub(s.archiveRead) > archiveEvery {
		s.archivedPages = nil
	}
	if err != nil || len(slices.DeleteFunc(slices.Clone(unused), spared)) == 0 {
		return err
	}
	archived, err := s.pagesOfArchive(ctx)
	if err != nil {
		return err
	}
	s.archivedPages, s.archiveRead = archived, now
	for some := range slices.Chunk(slices.DeleteFunc(unused, spared), store.MaxOps) {
		txn := &store.Txn{If: []store.Condition{quiet}, Touch: []string{pagesCollectedKey}}
		for _, page := range some {
			txn.Delete = append(txn.Delete, pageKey(page))
		}
		if err := s.commit(ctx, txn); err != nil {
			return err
		}
	}
	return nil
}

// pagesOfArchive returns the pages that earlier attempts draw on. It holds few of the attempts in memory at a time.
func (s *State) pagesOfArchive(ctx context.Context) (map[int64]bool, error) {
	pages := map[int64]bool{}
	for item, err := range s.itemsAfter(ctx, attemptPrefix, "") {
		attempt := &record.Attempt{}
		if err == nil {
			err = s.open(item, attempt)
		}
		if err != nil {
			return nil, err
		}
		for _, pick := range attempt.GetPackages().GetPicks() {
			pages[pick.GetPage()] = true
		}
	}
	return pages, nil
}
