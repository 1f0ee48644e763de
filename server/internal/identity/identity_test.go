package identity

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

func TestACertificateCountsForNoMoreThanItsUsersRecord(t *testing.T) {
	f, expiry := fleet.New(), time.Now().Truncate(time.Second)
	f.SetUser("ann", &record.User{Info: &pb.Principal{Name: "ann", Role: pb.Role_ROLE_OPERATOR, ExpireTime: timestamppb.New(expiry)}})
	for _, c := range []struct {
		name          string
		role, lowered pki.Role
		longer        time.Duration
		counts        bool
	}{
		{name: "ann", role: pki.Operator, counts: true},
		{name: "ann", role: pki.Operator, lowered: pki.Viewer, counts: true},
		{name: "ann", role: pki.Editor},
		{name: "ann", role: pki.Admin, lowered: pki.Viewer},
		{name: "ann", role: pki.Operator, longer: time.Second},
		{name: fleet.AdminUser, role: pki.Admin, longer: pki.Year, counts: true},
	} {
		subject := pkix.Name{CommonName: c.name, OrganizationalUnit: []string{string(c.role)}}
		caller := pki.IdentityOf(&x509.Certificate{Subject: subject, NotAfter: expiry.Add(c.longer)})
		caller.Role = cmp.Or(c.lowered, c.role)
		if err := userStanding(f, caller); (err == nil) != c.counts {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
