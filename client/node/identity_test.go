package node

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/client"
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

func TestANodeUsesANewCAOnlyOnceItIsOnDisk(t *testing.T) {
	id := &identity{path: filepath.Join(t.TempDir(), "no such folder", "identity.json")}
	id.CA, id.Certificate = "old", "of the old"
	if err := id.adopt(client.Config{CA: "old and new", Certificate: "of the new"}, ""); err == nil {
		t.Fatal("it was saved")
	}
	if cfg := id.config(); cfg.CA != "old" || cfg.Certificate != "of the old" {
		t.Errorf("the next session would have the certificate %q and the CAs %q", cfg.Certificate, cfg.CA)
	}
}
