package bundle

import "testing"

func TestAMessageIsCutWhereItQuotesAProgram(t *testing.T) {
	for message, want := range map[string]string{
		"the drain is failing: drain.d/10-lb: exit status 7: KEY; drain.d/b: x": "the drain is failing: drain.d/10-lb: exit status 7: [left out]",
		"n1 failed (health.d/a: exit status 1); apply a fix":                    "n1 failed (health.d/a: exit status 1 [left out]",
		"undrain.d/a b: signal: segmentation fault (core dumped): KEY":          "undrain.d/a b: signal: segmentation fault (core dumped): [left out]",
		"pre-reboot.d/a: stopped before it finished: KEY (drainTimeout is up)":  "pre-reboot.d/a: stopped before it finished: [left out]",
		"health.d/a: cannot be run: permission denied: KEY":                     "health.d/a: [left out]",
		"health.d/a: b: exit status 1: KEY":                                     "health.d/a: [left out]",
		"usermod: exit status 3: invalid field 'KEY'":                           "usermod: exit status 3: [left out]",
		"bootc: context deadline exceeded: KEY":                                 "bootc: context deadline exceeded: [left out]",
		`other kernel arguments than the planned ones (missing: "a=KEY")`:       "other kernel arguments than the planned ones (missing: [left out]",

		"drain.d/10-lb: exit status 1":                    "",
		"/etc/lockstep/hooks/drain.d/10-lb":               "",
		"waiting: other nodes failed on this target":      "",
		"the drain is failing: pod a/b cannot be evicted": "",
	} {
		if want == "" {
			want = message
		}
		if got := cut(message); got != want {
			t.Errorf("%s\n got %s\nwant %s", message, got, want)
		}
	}
}
