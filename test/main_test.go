package test

import (
	"flag"
	"runtime"
	"strconv"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run at once than there are cores. The command line still has the last word.
	_ = flag.Set("test.parallel", strconv.Itoa(runtime.GOMAXPROCS(0)+2))
	rig.Main(m)
}
