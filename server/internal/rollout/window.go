package rollout

import (
	"slices"
	"time"
)

// Window is a weekly span of time.
type Window struct {
	// Days are those on which it opens. Empty means every day.
	Days []time.Weekday
	// Start is the time on the wall clock, since midnight.
	Start time.Duration
	// Length is elapsed time, whatever the clocks do meanwhile.
	Length time.Duration
	Zone   *time.Location
}

// opening returns when the window opens on a date. If clocks go back over its start, that is the first time that they
// show it; if they jump over it, the moment that they jump.
func (w Window) opening(date time.Time) time.Time {
	wall := date.Add(w.Start) // As if the zone were UTC.
	before := wall.Add(-24 * time.Hour).In(w.Zone)
	_, offset := before.Zone()
	opens := wall.Add(-time.Duration(offset) * time.Second)
	if _, change := before.ZoneBounds(); !change.IsZero() && !opens.Before(change) {
		_, offset = change.Zone()
		if opens = wall.Add(-time.Duration(offset) * time.Second); opens.Before(change) {
			opens = change
		}
	}
	return opens.In(w.Zone)
}

// nextOpening returns the zero time if there are no windows, or one is open.
func nextOpening(windows []Window, now time.Time) (next time.Time) {
	for _, w := range windows {
		year, month, day := now.In(w.Zone).Date()
		for ahead := -8; ahead <= 8; ahead++ {
			date := time.Date(year, month, day+ahead, 0, 0, 0, 0, time.UTC)
			if len(w.Days) > 0 && !slices.Contains(w.Days, date.Weekday()) {
				continue
			}
			switch opens := w.opening(date); {
			case !opens.After(now) && now.Sub(opens) < w.Length:
				return time.Time{}
			case opens.After(now) && (next.IsZero() || opens.Before(next)):
				next = opens
			}
		}
	}
	return next
}
