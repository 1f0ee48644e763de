package passwd

import (
	"slices"
	"testing"
)

func TestTable(t *testing.T) {
	table := Parse(Groups, "root:x:0:\nshort\nops:x:7:ann,,bob")
	if got := MembersOf(table.Find(ID, "7")); !slices.Equal(got, []string{"ann", "bob"}) {
		t.Errorf("the members are %q", got)
	}
	if got := MembersOf(table.Find(Name, "none")); got != nil {
		t.Errorf("a missing group has the members %q", got)
	}
	table.Ensure("new")[ID] = "8"
	table.Ensure("short")[Members] = "ann"
	table.Drop("ops")
	if got, want := table.String(), "root:x:0:\nshort:::ann\nnew::8:\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
