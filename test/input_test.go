package test

import (
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestATokenFileAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	saved := func(name string, order unicode.Endianness, mark unicode.BOMPolicy) []string {
		wide, err := unicode.UTF16(order, mark).NewEncoder().String(f.Token + "\r\n")
		rig.Must(t, err)
		rig.Write(t, f.Path(name+".token"), wide, 0o600)
		return []string{
			"run", "--sandbox", "--root", f.Path(name), "--name", name, "--server", f.Address, "--token-file", f.Path(name + ".token"),
		}
	}
	for name, order := range map[string]unicode.Endianness{"little": unicode.LittleEndian, "big": unicode.BigEndian} {
		rig.NewProcess(t, f.Path(name+".log"), "lockstep-node", saved(name, order, unicode.UseBOM)...).Start()
		f.Node(name).Await(phase.Done)
	}
	unmarked := rig.Command(t, "lockstep-node", saved("unmarked", unicode.LittleEndian, unicode.IgnoreBOM)...)
	rig.Execute(t, unmarked).Refused(t, "unmarked.token", "UTF-16 with no byte order mark")
}
