package node

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Status is where a node stands, as its own disk has it.
type Status struct {
	Name    string
	Servers []string
	// Running says whether the daemon does. If so, Connection is empty while it has a session, and otherwise says why not.
	Running    bool
	Connection string
	// Current is the rendered config that it last kept for good, if any.
	Current string
	// Target and Phase are those of its open attempt, or else of its last one.
	Target string
	Phase  pb.Phase
	// Open says whether that attempt is still open.
	Open bool
	// Message says what holds it up, or why that attempt failed or was abandoned.
	Message string
	// Unacknowledged are the phases that it has reached and has no receipt for.
	Unacknowledged []pb.Phase
	// Drifted is as of the daemon's last look.
	Drifted []string
}

// ReadStatus reads the status of the machine under a root. It needs no server and no daemon, and changes nothing.
func ReadStatus(root string) (Status, error) {
	dir := filepath.Join(cmp.Or(root, "/"), stateDir)
	id, err := loadIdentity(dir)
	if err != nil {
		return Status{}, err
	}
	if id.Certificate == "" {
		return Status{}, fmt.Errorf("there is no node in %s; `lockstep-node install` with a token joins one, and --root names a sandbox's", dir)
	}
	s, err := journal.Peek(dir)
	if err != nil {
		return Status{}, fmt.Errorf("reading the journal: %w", err)
	}
	status := Status{
		Name: id.Name, Servers: id.Servers, Current: s.Current.Name, Target: s.Last.Target, Phase: s.Last.Phase,
		Message: cmp.Or(s.Report.Message, s.Last.Message), Drifted: s.Drifted,
	}
	status.Running, status.Connection = readContact(dir)
	if a := s.Attempt; a.ID != "" {
		status.Target, status.Phase, status.Open = a.Target.Name, a.Phase, true
		if status.Message = cmp.Or(s.Report.Message, a.Failure); status.Message == "" && a.Phase == phase.Fetched {
			status.Message = "waiting for a slot"
		}
	}
	for _, ack := range s.Outbox {
		status.Unacknowledged = append(status.Unacknowledged, ack.Phase)
	}
	return status, nil
}
