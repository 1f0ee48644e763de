package command

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// since is a flag that takes a time, or how long ago that was.
type since struct{ start *timestamppb.Timestamp }

func (*since) Type() string   { return "DURATION|TIME" }
func (*since) String() string { return "" }

func (s *since) Set(value string) error {
	start, ok := parseSince(value, time.Now())
	if s.start = timestamppb.New(start); !ok || !s.start.IsValid() {
		return errors.New("write a length of time such as 90m or 2d, or a time such as 2026-05-01, '2026-05-01 14:30' or 2026-05-01T14:30:00Z")
	}
	return nil
}

func sinceFlag(cmd *cobra.Command, from *since, what string) {
	cmd.Flags().Var(from, "since", "only "+what+" from this time on, such as 2d or 2026-05-01")
	noCompletion(cmd, "since")
}

// parseSince takes a time with no zone for a local one.
func parseSince(value string, now time.Time) (time.Time, bool) {
	if ago, err := time.ParseDuration(value); err == nil {
		return now.Add(-ago), ago >= 0
	}
	if digits, inDays := strings.CutSuffix(value, "d"); inDays {
		days, err := strconv.ParseUint(digits, 10, 16)
		return now.AddDate(0, 0, -int(days)), err == nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if start, err := time.ParseInLocation(layout, strings.Replace(value, " ", "T", 1), now.Location()); err == nil {
			return start, true
		}
	}
	return time.Time{}, false
}
