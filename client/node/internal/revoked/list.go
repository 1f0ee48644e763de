package revoked

import (
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// List is a node's copy of the list of revoked keys. It does no I/O.
type List struct {
	Entries []*pb.KeyEntry `json:"entries,omitempty"`
	// Version is the one that a server last named. The entries are all of that version's, and may be more.
	Version string `json:"version,omitempty"`
}

// Request asks for what the list lacks. With handBack it shows all entries, for a server that did not know the version.
func (l List) Request(handBack bool) *pb.KeyListRequest {
	req := &pb.KeyListRequest{Version: l.Version}
	if handBack {
		req.Entries = l.Entries
	}
	return req
}

// With returns the list with a server's answer added. No entry is ever dropped, since the server's store may have gone back.
func (l List) With(answer *pb.KeyList) List {
	return List{Entries: slices.Concat(l.Entries, sshkey.Missing(l.Entries, answer.GetEntries())), Version: answer.GetVersion()}
}

// Owed says whether a server must be sent a report, given the last that it was sent.
func Owed(report, sent *pb.KeyReport, assigned *pb.Assignment) bool {
	done := report.GetVersion() != "" && report.GetVersion() == assigned.GetKeyList() && report.GetProblem() == ""
	return done != assigned.GetKeysDone() || report.GetVersion() != sent.GetVersion() || report.GetProblem() != sent.GetProblem()
}
