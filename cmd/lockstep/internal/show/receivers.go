package show

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Receivers lists the receivers of notifications.
func Receivers(receivers []*pb.Receiver, now time.Time) Table {
	t := Table{Header: []string{"NAME", "POOLS", "WAITING", "DROPPED", "AUTHOR", "DELIVERY"}}
	for _, r := range receivers {
		t.add(r.GetName(), r.GetName(), cmp.Or(strings.Join(r.GetPools(), ","), "all"),
			number(r.GetWaitingCount()), fmt.Sprint(r.GetDroppedCount()), r.GetAuthor(), delivery(r, now))
	}
	return t
}

func delivery(r *pb.Receiver, now time.Time) string {
	switch {
	case r.GetFailure() != "":
		return fmt.Sprintf("failing for %s: %s", age(r.GetFailureTime(), now), r.GetFailure())
	case r.GetDeliveryTime() != nil:
		return fmt.Sprintf("last delivered %s ago", age(r.GetDeliveryTime(), now))
	}
	return "no news delivered yet"
}
