package findings

import (
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestOnlyWhatIsUnusualIsKept(t *testing.T) {
	can := &pb.Capabilities{BootLoader: "grub", PackageManager: "apt", Checked: true}
	found := All(can)
	if kept := Unusual(can, found); len(found) != len(labels)-1 || kept != nil {
		t.Errorf("of a healthy machine's %d findings, %v are kept", len(found), kept)
	}
	found[index(found, SSHD)] = New(SSHD, Limited, "no")
	can.Unusual = Unusual(can, found)
	if all := All(can); len(can.GetUnusual()) != 1 || all[index(all, SSHD)].GetState() != Limited {
		t.Errorf("%v are kept, which gives %v", can.GetUnusual(), all)
	}
}

func TestNothingIsClaimedOfAMachineThatWasNotChecked(t *testing.T) {
	if all := All(&pb.Capabilities{PackageManager: "apt"}); all != nil {
		t.Errorf("an older daemon has %v", all)
	}
	if all := All(&pb.Capabilities{Sandbox: true, BootLoader: "sandbox"}); len(all) != 1 || all[0].GetPart() != Sandbox {
		t.Errorf("a sandbox has %v", all)
	}
}
