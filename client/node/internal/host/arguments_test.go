package host

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestAChangeIsMadeToAnEntryThatDiffersFromWhatRan(t *testing.T) {
	for _, c := range []struct{ name, from, to, entry, want string }{
		{"a new value", "ro hugepages=32 a", "ro hugepages=4 a", "ro hugepages=32 a", "ro hugepages=4 a"},
		{"repeats", "ro b", "ro b a=1 b a=1", "ro b", "ro b a=1 b a=1"},
		{"an edit that has not booted yet stays", "ro a", "ro b", "ro mine a", "ro mine b"},
		{"what ran for one boot does not last", "quiet ro single", "ro single", "quiet ro", "ro"},
		{"one that is gone already", "ro a b", "ro b", "ro b", "ro b"},
		{"only the order", "ro a b", "ro b a", "ro a b $tuned", "ro $tuned b a"},
	} {
		t.Run(c.name, func(t *testing.T) {
			change := Arguments{From: strings.Fields(c.from), To: strings.Fields(c.to)}
			got := change.Onto(strings.Fields(c.entry))
			if again := change.Onto(got); strings.Join(got, " ") != c.want || !slices.Equal(again, got) {
				t.Errorf("got %q and then %q, want %q", got, again, c.want)
			}
			if !change.MadeIn(got) || change.MadeIn(change.From) {
				t.Errorf("made in the result: %t; made in what ran: %t", change.MadeIn(got), change.MadeIn(change.From))
			}
		})
	}
}

func TestWhatATrialAddsDoesNotLast(t *testing.T) {
	for line, want := range map[string]string{
		"ro":            "ro lockstep.trial panic=10 rd.shell=0 rd.emergency=reboot",
		"ro panic=10":   "ro panic=10 lockstep.trial rd.shell=0 rd.emergency=reboot",
		"ro panic=0":    "ro panic=0 lockstep.trial panic=10 rd.shell=0 rd.emergency=reboot",
		"ro -- panic=5": "ro lockstep.trial panic=10 rd.shell=0 rd.emergency=reboot -- panic=5",
	} {
		trial := ForTrial(strings.Fields(line), false)
		if got := strings.Join(trial, " "); got != want {
			t.Errorf("%q is tried as %q, want %q", line, got, want)
		}
		if got := strings.Join(Lasting(trial), " "); got != line {
			t.Errorf("%q lasts as %q", trial, got)
		}
	}
	got := Lasting(SplitArguments("BOOT_IMAGE=(hd0)/vmlinuz ostree=/ostree/boot.1/x \"note=a b\" x=\"y\" ignition.firstboot\n"))
	if want := []string{`note="a b"`, "x=y"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzSplitArguments(f *testing.F) {
	f.Add(`ro  a="b c" "d=e f"` + "\tg\n")
	f.Fuzz(func(t *testing.T, line string) {
		if !utf8.ValidString(line) {
			return
		}
		arguments := SplitArguments(line)
		bare := func(s string) string { return strings.Join(strings.Fields(s), "") }
		joined := strings.Join(arguments, " ")
		if bare(joined) != bare(line) || !slices.Equal(SplitArguments(joined), arguments) {
			t.Fatalf("%q gave %q", line, arguments)
		}
	})
}
