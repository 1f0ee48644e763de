package pkglist

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// store writes the pages that a list needs, as a transaction does.
func store(t *Table, entries []Entry) *record.PackageList {
	for {
		list, missing := t.Split(entries)
		if len(missing) == 0 {
			return list
		}
		page, pick := NewPage(t.LastPage()+1, missing[:min(len(missing), PageSize)])
		t.SetPage(pick.GetPage(), page)
	}
}

func entry(i int) Entry { return Entry{Name: fmt.Sprintf("p%05d", i), Version: "1"} }

func TestListsComeBackAndCountAsTheyWent(t *testing.T) {
	var table Table
	var lists []*record.PackageList
	dice, want := rand.New(rand.NewPCG(1, 2)), map[Entry]int{}
	for range 50 {
		var entries []Entry
		for i := range 1000 {
			if dice.IntN(3) == 0 {
				entries = append(entries, entry(i))
				want[entry(i)]++
			}
		}
		list := store(&table, entries)
		lists = append(lists, list)
		if !slices.Equal(table.Entries(list), entries) {
			t.Fatal("a list did not come back")
		}
		found := table.Matching(func(e Entry) bool { return e == entry(7) })(list)
		if (len(found) == 1) != slices.Contains(entries, entry(7)) {
			t.Fatalf("Matching found %v", found)
		}
	}
	if !maps.Equal(table.Count(lists), want) {
		t.Error("the counts differ from a recount")
	}
	if want := len(want) * entry(0).cost(); table.size != want {
		t.Errorf("the table has the size %d, and with each entry once it would have %d", table.size, want)
	}
	for _, page := range table.Pages() {
		table.SetPage(page, nil)
	}
	if table.size != 0 || len(table.places) != 0 {
		t.Errorf("with no pages, the size is %d and %d entries have places", table.size, len(table.places))
	}
}

func TestAListThatGrowsOneAtATimeStaysSmall(t *testing.T) {
	var table Table
	var entries []Entry
	for i := range 3 * maxPicks {
		entries = append(entries, entry(i))
		if list := store(&table, entries); len(list.GetPicks()) > maxPicks || len(table.Entries(list)) != len(entries) {
			t.Fatalf("a list of %d has %d entries on %d pages", len(entries), len(table.Entries(list)), len(list.GetPicks()))
		}
	}
}

func TestTheTableIsBounded(t *testing.T) {
	var table Table
	if fits := capacity / entry(0).cost(); !table.HasRoom(slices.Repeat([]Entry{entry(0)}, fits)) ||
		table.HasRoom(slices.Repeat([]Entry{entry(0)}, fits+1)) {
		t.Errorf("it should take %d entries and no more", fits)
	}
}
