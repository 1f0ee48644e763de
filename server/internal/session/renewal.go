package session

import (
	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// maxAuthorities is more CAs than a node has reason to trust.
const maxAuthorities = 4

// trustOf returns what a session shows of a node's credentials. The node must be in good standing.
func trustOf(f *fleet.Fleet, node pki.Identity, hello *pb.Hello) *record.NodeTrust {
	trust := &record.NodeTrust{Issuer: f.Authorities.Issuer(node.Certificate).ID}
	for _, id := range hello.GetAuthorities()[:min(len(hello.GetAuthorities()), maxAuthorities)] {
		trust.Authorities = append(trust.Authorities, cleanName(id))
	}
	return trust
}
