package resource

import (
	"strings"
	"testing"
)

func TestKernelArguments(t *testing.T) {
	// Each step is "what the config wants => the command line". A - marks an argument that must be absent, and a step
	// with no arrow is an edit by hand.
	for name, steps := range map[string][]string{
		"a new value replaces the old": {"ro", "hugepages=32 a => ro hugepages=32 a", "hugepages=4 a => ro hugepages=4 a", " => ro"},
		"order and repeats are kept": {
			"ro", "hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=1024 => ro hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=1024",
			"hugepagesz=2M hugepages=4 hugepagesz=1G hugepages=4 => ro hugepagesz=2M hugepages=4 hugepagesz=1G hugepages=4", " => ro",
		},
		"reordering is a change":           {"ro", "a b => ro a b", "b a => ro b a"},
		"one already gone counts as gone":  {"ro", "a b => ro a b", "ro b", "b => ro b", " => ro"},
		"one removed by hand is put back":  {"ro", "a => ro a", "ro", "a => ro a"},
		"one added by hand stays":          {"ro", "a => ro a", "ro a mine", "a => ro a mine", "b => ro mine b", " => ro mine"},
		"the machine's own are taken over": {"hugepages=32 ro", "hugepages=32 => hugepages=32 ro", "hugepages=4 => ro hugepages=4", " => hugepages=32 ro"},
		"the machine's own are not lost":   {"quiet ro", "quiet a => quiet ro quiet a", " => quiet ro"},
		"one that must be absent returns":  {"quiet ro", "-quiet => ro", "-quiet a => ro a", " => quiet ro"},
		"the last console stays the last":  {"console=a console=b", "-console=a => console=b", " => console=a console=b"},
	} {
		t.Run(name, func(t *testing.T) {
			var booted []string
			var ledger Kernel
			for _, step := range steps {
				config, want, isConfig := strings.Cut(step, " => ")
				if !isConfig {
					booted = strings.Fields(step)
					continue
				}
				var present, absent []string
				for argument := range strings.FieldsSeq(config) {
					if name, ok := strings.CutPrefix(argument, "-"); ok {
						absent = append(absent, name)
					} else {
						present = append(present, argument)
					}
				}
				for range 2 { // The second time, nothing may change.
					if booted, ledger = ledger.next(booted, present, absent); strings.Join(booted, " ") != want {
						t.Fatalf("%q gave %q", step, booted)
					}
				}
			}
		})
	}
}
