package pool

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

const (
	day  = 24 * time.Hour
	week = 7 * day
)

// blank reports whether a value is absent, or one of the "", {} and [] that generators write for what is unset.
func blank(v manifest.Value) bool {
	for range v.Fields() {
		return false
	}
	for range v.Items() {
		return false
	}
	return v.Text() == ""
}

// mapping reports whether a value is a mapping. It refuses unknown keys, since an operator would rely on a safety rule
// that is not in force.
func mapping(v manifest.Value, what string, keys ...string) bool {
	if !v.IsMapping() {
		v.Errorf("this is not %s; write a mapping with the keys %s", what, strings.Join(keys, ", "))
		return false
	}
	for key, at := range v.Fields() {
		if !slices.Contains(keys, key) {
			at.Errorf("unknown key in %s; %s", what, manifest.Suggest(key, keys))
		}
	}
	return true
}

// items returns the items of a list. One value by itself stands for a list of one.
func items(v manifest.Value) []manifest.Value {
	if !v.IsList() && !blank(v) {
		return []manifest.Value{v}
	}
	var list []manifest.Value
	for _, item := range v.Items() {
		list = append(list, item)
	}
	return list
}

// amount returns nil for a value that is blank or refused.
func amount(v manifest.Value) *lockstepv1.Amount {
	text := manifest.Decode[string](v)
	if text == "" {
		return nil
	}
	digits, percent := strings.CutSuffix(text, "%")
	number, err := strconv.ParseInt(strings.TrimSuffix(strings.TrimSpace(digits), ".0"), 10, 32)
	if err != nil || number < 0 || percent && number > 100 {
		v.Errorf(`%s is not an amount of nodes; write a whole number such as 2, or a percentage up to "100%%"`, manifest.Quote(text))
		return nil
	}
	return &lockstepv1.Amount{Value: int32(number), Percent: percent}
}

func labelKey(v manifest.Value) string {
	key := manifest.Decode[string](v)
	if key != "" {
		manifest.CheckLabel(v, key)
	}
	return key
}

// duration returns nil for a value that is blank or refused.
func duration(v manifest.Value) *durationpb.Duration {
	if blank(v) {
		return nil
	}
	d, ok := parseDuration(v.Text())
	if !ok || d <= 0 {
		v.Errorf("this is not a positive duration; write a number with its unit, such as 90s, 10m, 1h30m or 2d")
		return nil
	}
	return durationpb.New(d)
}

var longUnits = regexp.MustCompile(`^(?:(\d+)w)?(?:(\d+(?:\.\d+)?)d)?([^+-]*)$`)

// parseDuration is time.ParseDuration without signs, and with weeks and days of 24 hours.
func parseDuration(text string) (time.Duration, bool) {
	match := longUnits.FindStringSubmatch(text)
	if match == nil || text == "" {
		return 0, false
	}
	var rest time.Duration
	if match[3] != "" {
		var err error
		if rest, err = time.ParseDuration(match[3]); err != nil {
			return 0, false
		}
	}
	// A unit that is absent parses as 0, and one that is out of range as infinity.
	weeks, _ := strconv.ParseFloat(match[1], 64)
	days, _ := strconv.ParseFloat(match[2], 64)
	long := math.Round(weeks*float64(week) + days*float64(day))
	return time.Duration(long) + rest, long+float64(rest) < math.MaxInt64
}
