package rollout

import "testing"

func TestOnlyAPersonSetsAControlPlaneNodeAside(t *testing.T) {
	next := &Node{Name: "m1", ControlPlane: true, Connected: true}
	for byServer, want := range map[bool]bool{true: false, false: true} {
		dead := &Node{Name: "m3", ControlPlane: true, HeldBy: "someone", HeldByServer: byServer}
		if plane := newControlPlane([]*Node{next, dead}, nil); plane.takes(next) != want {
			t.Errorf("with a hold by the server %t, m1 may go: %t", byServer, !want)
		}
	}
}
