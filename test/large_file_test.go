package test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestA50MiBFileReachesANodeIntact(t *testing.T) {
	long.Test(t)
	t.Parallel()
	data, race := make([]byte, 50<<20), rig.Race()
	if race {
		data = data[:5<<20]
	}
	_, err := rand.NewChaCha8([32]byte{}).Read(data)
	rig.Must(t, err)
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	intact := func() bool { return sha256.Sum256([]byte(n.Read("/var/large"))) == sha256.Sum256(data) }
	before := n.PeakMemory()
	f.Roll(rig.Config("large", rig.Ignition(
		fmt.Sprintf(`storage: {files: [{path: /var/large, contents: {source: "data:;base64,%s"}}]}`, base64.StdEncoding.EncodeToString(data)))))
	rig.Equal(t, "the file is intact", intact(), true)

	rig.Write(t, n.Root+"/var/large", string(data[1:]), 0o644)
	n.AwaitDrift("/var/large")
	f.Apply(rig.Pool("worker", "rollout: {drift: Repair}"))
	n.AwaitDrift()
	rig.Equal(t, "the file is put right", intact(), true)

	if grown := n.PeakMemory() - before; grown > len(data)/2 && !race {
		t.Errorf("the daemon grew by %d MiB, so it does not stream the file", grown>>20)
	}
}
