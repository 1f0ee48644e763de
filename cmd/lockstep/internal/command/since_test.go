package command

import (
	"testing"
	"time"
)

func TestSinceIsALengthOfTimeOrATime(t *testing.T) {
	now := time.Date(2026, 5, 3, 12, 0, 0, 0, time.FixedZone("", 2*3600))
	for value, want := range map[string]string{
		"90m": "05-03 08:30", "2d": "05-01 10:00", "2026-05-02": "05-01 22:00", "2026-05-01 14:30": "05-01 12:30",
		"2026-05-01T14:30:00Z": "05-01 14:30", "2026-05-01T14:30:00.25-01:00": "05-01 15:30",
		"": "", "-1h": "", "-1d": "", "5": "", "d": "", "yesterday": "", "2026-13-01": "",
	} {
		if got, ok := parseSince(value, now); ok != (want != "") || ok && got.UTC().Format("01-02 15:04") != want {
			t.Errorf("%q: got %v (%t), want %q", value, got, ok, want)
		}
	}
}
