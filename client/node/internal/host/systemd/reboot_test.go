package systemd

import "testing"

func TestOnlyTheSystemsBlockLocksHoldAReboot(t *testing.T) {
	for l, want := range map[lock]bool{
		{Who: "apt", What: "shutdown", Mode: "block"}:                      true,
		{Who: "a backup", What: "sleep:shutdown", Mode: "block", UID: 999}: true,
		{Who: "a user", What: "shutdown", Mode: "block", UID: 1000}:        false,
		{Who: "a desktop", What: "shutdown", Mode: "block-weak"}:           false,
		{Who: "the kubelet", What: "shutdown", Mode: "delay"}:              false,
		{Who: "a player", What: "idle:handle-power-key", Mode: "block"}:    false,
	} {
		if got := l.holdsReboot(); got != want {
			t.Errorf("%+v holds a reboot: %t", l, got)
		}
	}
}
