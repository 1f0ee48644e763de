package node

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/pki"
)

func TestATokenOfAnotherFleetSaysToLeaveFirst(t *testing.T) {
	own, _, err := pki.NewAuthority(time.Now())
	other, _, otherErr := pki.NewAuthority(time.Now())
	ca, parseErr := pki.ParseCertificate(other)
	if err := errors.Join(err, otherErr, parseErr); err != nil {
		t.Fatal(err)
	}
	id := &identity{token: pki.NewToken(ca).Encode()}
	id.Name, id.CA = "web-1", string(own)
	if err := id.confirm(t.Context()); err == nil || !strings.Contains(err.Error(), "lockstep-node leave") {
		t.Fatalf("got %v", err)
	}
}
