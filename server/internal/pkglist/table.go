// Package pkglist keeps lists of packages so that a fleet's lists cost little more than one. Each distinct entry is stored
// once, on a page that never changes, and a list is a bit for each entry of the pages that it draws on. It does no I/O.
package pkglist

import (
	"cmp"
	"iter"
	"maps"
	"math/bits"
	"slices"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

const (
	// PageSize is the most entries on one page.
	PageSize = 256
	// maxPicks bounds the size of a list. It is enough for the longest one on pages that are half full.
	maxPicks = 200
	// capacity bounds what nodes can make the servers keep in memory and in etcd, in bytes. An entry counts for its text
	// and entryCost, so it holds about 300,000.
	capacity  = 128 << 20
	entryCost = 384
)

// Entry is an installed package, or a change to one. Its fields are those of record.Package.
type Entry struct {
	Name, Version, Next string
	Security, Fixed     bool
}

func (e Entry) cost() int { return len(e.Name) + len(e.Version) + len(e.Next) + entryCost }

// Compare orders entries by name, and then by the text of their versions.
func Compare(a, b Entry) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Next, b.Next))
}

type place struct {
	page  int64
	index int
}

// Table is the pages. The zero value has none.
type Table struct {
	pages map[int64][]Entry
	// places has every place of an entry, by the page's number. Two servers may have written the entry at once.
	places map[Entry][]place
	size   int
	last   int64
	edits  int
}

// SetPage takes in a page, which is nil if it was deleted.
func (t *Table) SetPage(number int64, page *record.PackagePage) {
	if t.edits++; t.pages == nil {
		t.pages, t.places = map[int64][]Entry{}, map[Entry][]place{}
	}
	for _, e := range t.pages[number] {
		t.size -= e.cost()
		t.places[e] = slices.DeleteFunc(t.places[e], func(p place) bool { return p.page == number })
		if len(t.places[e]) == 0 {
			delete(t.places, e)
		}
	}
	delete(t.pages, number)
	if page == nil {
		return
	}
	entries := make([]Entry, len(page.GetPackages()))
	for i, p := range page.GetPackages() {
		e := Entry{Name: p.GetName(), Version: p.GetVersion(), Next: p.GetNext(), Security: p.GetSecurity(), Fixed: p.GetFixed()}
		entries[i] = e
		t.size += e.cost()
		t.places[e] = append(t.places[e], place{number, i})
		slices.SortFunc(t.places[e], func(a, b place) int { return cmp.Compare(a.page, b.page) })
	}
	t.pages[number] = entries
	t.last = max(t.last, number)
}

// Pages returns the pages' numbers, in order.
func (t *Table) Pages() []int64 { return slices.Sorted(maps.Keys(t.pages)) }

// Edits changes whenever a page does.
func (t *Table) Edits() int { return t.edits }

// LastPage returns the highest number that a page has had. A new page needs a higher one.
func (t *Table) LastPage() int64 { return t.last }

// HasRoom says whether the table can take some more entries.
func (t *Table) HasRoom(entries []Entry) bool {
	size := t.size
	for _, e := range entries {
		size += e.cost()
	}
	return size <= capacity
}

// Find returns the list of those entries that the pages have, or nil if they have none, and the other entries.
func (t *Table) Find(entries []Entry) (list *record.PackageList, missing []Entry) {
	picked := map[int64][]byte{}
	for _, e := range entries {
		places := t.places[e]
		if len(places) == 0 {
			missing = append(missing, e)
			continue
		}
		newest := places[len(places)-1]
		picked[newest.page] = withBit(picked[newest.page], newest.index)
	}
	if len(picked) == 0 {
		return nil, missing
	}
	list = &record.PackageList{}
	for _, page := range slices.Sorted(maps.Keys(picked)) {
		list.Picks = append(list.Picks, &record.PackagePick{Page: page, Bits: picked[page]})
	}
	return list, missing
}

// Split is Find for a list that is about to be stored. If that would be scattered over too many pages, the entries that
// it takes a few at a time count as missing, so that they are written again side by side.
func (t *Table) Split(entries []Entry) (list *record.PackageList, missing []Entry) {
	list, missing = t.Find(entries)
	if len(list.GetPicks()) <= maxPicks {
		return list, missing
	}
	list.Picks = slices.DeleteFunc(list.GetPicks(), func(pick *record.PackagePick) bool {
		some := t.Entries(&record.PackageList{Picks: []*record.PackagePick{pick}})
		if len(some) >= PageSize/2 {
			return false
		}
		missing = append(missing, some...)
		return true
	})
	return list, missing
}

// NewPage returns a page of at most PageSize entries, and the pick of them all.
func NewPage(number int64, entries []Entry) (*record.PackagePage, *record.PackagePick) {
	page, pick := &record.PackagePage{}, &record.PackagePick{Page: number}
	for i, e := range entries {
		page.Packages = append(page.Packages, &record.Package{
			Name: e.Name, Version: e.Version, Next: e.Next, Security: e.Security, Fixed: e.Fixed,
		})
		pick.Bits = withBit(pick.GetBits(), i)
	}
	return page, pick
}

// All yields a list's entries, page by page.
func (t *Table) All(list *record.PackageList) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for _, pick := range list.GetPicks() {
			page := t.pages[pick.GetPage()]
			for i := range setBits(pick.GetBits()) {
				if i < len(page) && !yield(page[i]) {
					return
				}
			}
		}
	}
}

// Entries returns a list's entries in order.
func (t *Table) Entries(list *record.PackageList) []Entry {
	return slices.SortedFunc(t.All(list), Compare)
}

// Count says how many of some lists have each entry. It looks at an entry once, however many lists have it.
func (t *Table) Count(lists []*record.PackageList) map[Entry]int {
	byPage := map[int64]*[PageSize]int{}
	for _, list := range lists {
		for _, pick := range list.GetPicks() {
			counts := byPage[pick.GetPage()]
			if counts == nil {
				counts = new([PageSize]int)
				byPage[pick.GetPage()] = counts
			}
			for i := range setBits(pick.GetBits()) {
				counts[i]++
			}
		}
	}
	total := map[Entry]int{}
	for number, counts := range byPage {
		for i, e := range t.pages[number] {
			if counts[i] > 0 {
				total[e] += counts[i]
			}
		}
	}
	return total
}

// Matching returns a function that gives those entries of a list that match. It too looks at an entry once.
func (t *Table) Matching(match func(Entry) bool) func(*record.PackageList) []Entry {
	byPage := map[int64][]int{}
	for number, page := range t.pages {
		for i, e := range page {
			if match(e) {
				byPage[number] = append(byPage[number], i)
			}
		}
	}
	return func(list *record.PackageList) (found []Entry) {
		for _, pick := range list.GetPicks() {
			for _, i := range byPage[pick.GetPage()] {
				if set := pick.GetBits(); i/8 < len(set) && set[i/8]&(1<<(i%8)) != 0 {
					found = append(found, t.pages[pick.GetPage()][i])
				}
			}
		}
		return found
	}
}

func withBit(set []byte, i int) []byte {
	for len(set) <= i/8 {
		set = append(set, 0)
	}
	set[i/8] |= 1 << (i % 8)
	return set
}

func setBits(set []byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		for at, b := range set {
			for ; b != 0; b &= b - 1 {
				if !yield(at*8 + bits.TrailingZeros8(b)) {
					return
				}
			}
		}
	}
}
