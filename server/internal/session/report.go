package session

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/clones"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// Report records a report, if it differs from the last.
func Report(tx *state.Tx, n *fleet.Node, r *pb.Report) {
	if r = cleanReport(r); !proto.Equal(r, n.GetReport()) {
		rec := n.Draft()
		rec.Report = r
		tx.PutNode(rec)
	}
}

// AwaitsHeartbeat says whether a node's next heartbeat is evidence, and so has to be recorded. Told is the health request
// that its session has sent it.
func AwaitsHeartbeat(n *fleet.Node, told int64) bool {
	return answersWithHeartbeat(n, told) || clones.AwaitsHeartbeat(n.Node)
}

func answersWithHeartbeat(n *fleet.Node, request int64) bool {
	return request != 0 && fleet.ReportsOnlyChanges(n.Node) && n.GetHeartbeatAfter() != request
}

// Heartbeat records a heartbeat, if it is evidence.
func Heartbeat(tx *state.Tx, n *fleet.Node, told int64) {
	if !AwaitsHeartbeat(n, told) {
		return
	}
	rec := n.Draft()
	if answersWithHeartbeat(n, told) {
		rec.HeartbeatAfter = told
	}
	if clones.AwaitsHeartbeat(rec) {
		clones.Prove(rec, tx.Sequence())
	}
	tx.PutNode(rec)
}

// reportAfter returns a node's report after a new phase. Attempt is the one that was on record before the phase.
func reportAfter(rec *record.Node, attempt *record.Attempt, ack *pb.Acknowledgement) *pb.Report {
	report := cmp.Or(lasting(rec.GetReport()), &pb.Report{})
	// While the report has the server's own words, the node has not spoken of its health, and may never take them back.
	assumed := report.GetUnhealthy() == illness(attempt)
	onlyChanges := fleet.ReportsOnlyChanges(rec)
	switch p := ack.GetPhase(); {
	case p == phase.Done:
		report = &pb.Report{}
		if onlyChanges && ack.GetAttempt() == attempt.GetId() {
			report.Unhealthy = illness(attempt)
		}
	case p == phase.Fetched:
		if assumed || report.GetUnhealthy() == "" {
			report.Unhealthy = illness(rec.GetAttempt())
		}
		report.Plan = ack.GetPlan()
	case phase.Ends(p) && assumed && onlyChanges:
		report.Unhealthy = ""
	}
	return cleanReport(report)
}

// illness names the checks that failed before an attempt, or returns "".
func illness(attempt *record.Attempt) string {
	if failing := attempt.GetFailingChecks(); len(failing) > 0 {
		return clean(strings.Join(failing, ", ") + " failed before the update")
	}
	return ""
}
