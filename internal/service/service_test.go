package service

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestThePackageHasTheSameUnit(t *testing.T) {
	const path = "../../deploy/systemd/" + Daemon
	packaged, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(Unit("/usr/bin/lockstep-node", "run"), string(packaged)); diff != "" {
		t.Errorf("%s differs from Unit (-Unit +file):\n%s", path, diff)
	}
}
