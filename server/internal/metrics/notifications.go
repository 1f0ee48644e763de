package metrics

import (
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/notify"
)

var (
	notificationsWaiting = describe("notifications_waiting", "Notifications that the receiver has yet to take.", "receiver")
	notificationsOldest  = describe("notifications_oldest_time_seconds", "When the oldest of those was recorded, while there is one.", "receiver")
	notificationsDropped = describe("notifications_dropped", "Notifications that the receiver has lost because too many were waiting.", "receiver")
)

func (g *gauges) receivers(f *fleet.Fleet) {
	for _, r := range notify.Status(f) {
		g.add(notificationsWaiting, float64(r.GetWaitingCount()), r.GetName())
		g.add(notificationsDropped, float64(r.GetDroppedCount()), r.GetName())
		if r.GetWaitingCount() > 0 {
			g.add(notificationsOldest, float64(r.GetWaitingTime().GetSeconds()), r.GetName())
		}
	}
}
