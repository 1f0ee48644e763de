package simulated

import (
	"github.com/lockstep-fleet/lockstep/client/node/internal/revoked"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// keyTalk is what revoked.Filter.Follow remembers. The machine has no files of keys, so a list is applied once it is stored.
type keyTalk struct {
	handBack bool
	reported *pb.KeyReport
}

func (l *line) keyReport() *pb.KeyReport { return &pb.KeyReport{Version: l.process.keys.Version} }

// keyRequest returns what there is to say of the revoked keys, or nil.
func (l *line) keyRequest() *pb.SessionRequest {
	switch list := l.process.keys; {
	case list.Version != l.assignment.GetKeyList():
		return &pb.SessionRequest{Message: &pb.SessionRequest_KeyListRequest{KeyListRequest: list.Request(l.handBack)}}
	case revoked.Owed(l.keyReport(), l.reported, l.assignment):
		l.reported = l.keyReport()
		return &pb.SessionRequest{Message: &pb.SessionRequest_KeyReport{KeyReport: l.reported}}
	}
	return nil
}

func (l *line) takeKeys(answer *pb.KeyList) {
	if l.handBack = answer.GetUnknownVersion(); answer != nil && !l.handBack {
		l.process.keys = l.process.keys.With(answer)
	}
}
