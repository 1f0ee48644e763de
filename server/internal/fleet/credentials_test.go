package fleet

import (
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

func TestATokenOfTheFirstReleaseServesFirstBootUnlessItsAuthorWasRevoked(t *testing.T) {
	f := New()
	f.SetUser("gone", &record.User{Info: &pb.Principal{Name: "gone", RevokedBy: "ann"}})
	if token := f.Token(&record.Token{Info: &pb.Token{Author: AdminUser}}); !token.GetIgnition() || token.GetRevokedBy() != "" {
		t.Errorf("got %v", token)
	}
	if token := f.Token(&record.Token{Info: &pb.Token{Author: "gone"}}); token.GetRevokedBy() != "ann" {
		t.Errorf("got %v", token)
	}
}
