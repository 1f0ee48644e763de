package pool

import (
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // A window must mean the same wherever it is read, and a server's container may have no zone files.
	"unicode"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

var weekdays = []string{"Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"}

func window(v manifest.Value) *lockstepv1.Window {
	if !mapping(v, "a window", "days", "start", "length", "timeZone") {
		return nil
	}
	w := &lockstepv1.Window{
		Days: days(v.Get("days")), Start: start(v.Get("start")), Length: duration(v.Get("length")), TimeZone: timeZone(v.Get("timeZone")),
	}
	if at := v.Get("length"); w.GetLength() == nil {
		at.Errorf("the window has no length, so it never opens; write how long it stays open, such as length: 4h")
	} else if w.GetLength().AsDuration() > week {
		at.Errorf("windows repeat every week, so none can be longer; write at most 7d, or remove windows to allow any time")
	}
	return w
}

// days spells days with three letters, from Monday on. An item may be a range, such as Mon-Fri or Fri-Mon.
func days(v manifest.Value) []string {
	if v.IsSet() && blank(v) {
		v.Errorf("with no days the window never opens; name some, as in [Sat, Sun], or remove days for every day")
	}
	var open [7]bool
	for _, at := range items(v) {
		text := manifest.Decode[string](at)
		from, to, isRange := strings.Cut(text, "-")
		if !isRange {
			to = from
		}
		first, last := weekday(from), weekday(to)
		if first < 0 || last < 0 {
			at.Errorf("%s is not a day; write Mon, Tue, Wed, Thu, Fri, Sat or Sun, or a range such as Mon-Fri", manifest.Quote(text))
			continue
		}
		for open[first] = true; first != last; open[first] = true {
			first = (first + 1) % len(open)
		}
	}
	var names []string
	for i, name := range weekdays {
		if open[i] {
			names = append(names, name[:3])
		}
	}
	return names
}

// weekday returns the index of the day that starts with these three or more letters, or -1.
func weekday(text string) int {
	text = strings.ToLower(strings.TrimSpace(text))
	return slices.IndexFunc(weekdays, func(name string) bool { return len(text) >= 3 && strings.HasPrefix(strings.ToLower(name), text) })
}

func start(v manifest.Value) string {
	text := manifest.Decode[string](v)
	for _, layout := range []string{"15:04", "15:04:00"} {
		if t, err := time.Parse(layout, text); err == nil {
			return t.Format("15:04")
		}
	}
	if text == "" {
		v.Errorf(`the window has no start; write when it opens, such as start: "22:00"`)
	} else {
		// Tools that read YAML 1.1 turn an unquoted 22:00 into 1320.
		v.Errorf(`%s is not a time of day; write one from "00:00" to "23:59", in quotes`, manifest.Quote(text))
	}
	return ""
}

func timeZone(v manifest.Value) string {
	name := manifest.Decode[string](v)
	if name == "" || name == "UTC" {
		return ""
	}
	const fix = "write a name from the IANA database, such as Europe/Berlin or UTC"
	if name == "Local" {
		v.Errorf("Local differs from one server to the next; " + fix)
		return ""
	}
	// Names in lower case, such as localtime and posix/…, are files that only some hosts have.
	if _, err := time.LoadLocation(name); err != nil || !unicode.IsUpper(rune(name[0])) {
		v.Errorf("%s is not a time zone; "+fix, manifest.Quote(name))
	}
	return name
}
