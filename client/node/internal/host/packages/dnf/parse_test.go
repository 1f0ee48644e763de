package dnf

import (
	"fmt"
	"testing"
)

func TestTables(t *testing.T) {
	for _, table := range []string{`Dependencies resolved.
 Package     Arch    Version   Repo      Size
Installing:
 new         noarch  1-1       rig      5.5 k
     replacing  py3.9-old.noarch 1-1
Upgrading:
 a-long-name
             x86_64  3:2-1     rig      5.6 k
Removing dependent packages:
 c           noarch  1-1       @System    0  
Skipping packages with conflicts:
(add '--best --allowerasing' to command line to force their upgrade):
 app         noarch  2-1       rig      5.6 k

Transaction Summary
`, `Package                  Arch   Version Repository      Size
Removing dependent packages:
 c                       noarch 0:1-1   <unknown>    0.0   B
Installing:
 new                     noarch 0:1-1   rig          0.0   B
   replacing py3.9-old   noarch 0:1-1   <unknown>    0.0   B
Upgrading:
 a-long-name             x86_64 3:2-1   rig          1.0 KiB
   replacing a-long-name x86_64 3:1-1   <unknown>    1.0 KiB
Changing reason:
 app                     noarch 0:1-1   @System      0.0   B
   External User -> User

Transaction Summary:
 Installing:         3 packages
`} {
		s, found := parseTable(table)
		got := fmt.Sprint(found, s.coming, len(s.going), s.heirs)
		if want := "true [{new noarch 1-1} {a-long-name x86_64 3:2-1}] 2 map[{py3.9-old noarch 1-1}:{new noarch 1-1}]"; got != want {
			t.Errorf("got %s from\n%s", got, table)
		}
	}
}

func TestLocks(t *testing.T) {
	list := parseLockList("# Added lock on Monday\njava-11-openjdk-1:11.0.2-7.el9.*\n0:bash-5.1-2.*\n!zsh-0:5.8-9.*\nnginx-1.20*\n")
	if got := fmt.Sprint(list); got != "[java-11-openjdk bash nginx]" {
		t.Error(got)
	}
	const lock = "[[packages]]\nname = %q\n[[packages.conditions]]\nkey = \"evr\"\ncomparator = %q\nvalue = \"1-1\"\n"
	if got := fmt.Sprint(parseLockTable(fmt.Sprintf(lock+lock, "held", "=", "free", "!="))); got != "[held]" {
		t.Error(got)
	}
}

func TestCapabilities(t *testing.T) {
	provider := relations{"provides": append(parseCapabilities("lib = 1:2-3"), parseCapabilities("perl(strict)")...)}
	for text, want := range map[string]bool{
		"lib": true, "lib >= 1:2": true, "lib = 1:2": true, "lib < 3": false, "lib > 1:2-3": false, "other": false,
		"(other or perl(strict))": true,
	} {
		met := false
		for _, c := range parseCapabilities(text) {
			met = met || provider.provides(c)
		}
		if met != want {
			t.Errorf("%s: %v", text, met)
		}
	}
}
