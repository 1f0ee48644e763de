package main

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestMain(m *testing.M) {
	playHerd()
	rig.Main(m)
}

// Each benchmark checks its own work. This runs them small, and looks at no time or size.
func TestEachBenchmarkWorks(t *testing.T) {
	long.Test(t)
	bin := filepath.Dir(rig.Command(t, "lockstep").Path)
	for line, want := range map[string]map[string]string{
		"rollout --nodes 30 --max-unavailable 10% --idle 3s": {"maxUnavailable": "3", "idleWrites": "0"},
		"rollout --nodes 10 --template --idle 1s":            {"expanded": "10", "idleWrites": "0"},
		"cluster --nodes 40 --servers 2 --idle 1s":           {"maxUnavailable": "4"},
		"reconnect --nodes 10":                               {"statusFailures": "0"},
		"lists --nodes 50":                                   {"nodes": "50"},
		"growth --nodes 5 --rollouts 3 --max-unavailable 2":  {"nodes": "5"},
		"scaling --shrink 100":                               {},
		"apply --configs 5":                                  {"configs": "5"},
		"daemon --configs 1 --idle 1s":                       {"files": "10"},
	} {
		args := strings.Fields(line)
		t.Run(args[0], func(t *testing.T) {
			t.Parallel()
			var out bytes.Buffer
			cmd := root()
			cmd.SetOut(&out)
			cmd.SetArgs(append(args, "--json", "--bin", bin))
			rig.Must(t, cmd.ExecuteContext(t.Context()))
			var got map[string]json.RawMessage
			rig.Must(t, json.Unmarshal(out.Bytes(), &got))
			for key, value := range want {
				rig.Equal(t, key, string(got[key]), value)
			}
		})
	}
}

func TestOneNodeTooManyIsAFault(t *testing.T) {
	f := &tally{}
	f.limit.Store(1)
	rig.Must(t, f.leave())
	rig.Equal(t, "a fault", f.leave() != nil, true)
}
