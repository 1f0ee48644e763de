package test

import (
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
