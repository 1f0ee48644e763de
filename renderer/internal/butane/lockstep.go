package butane

import (
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// The keys that only the lockstep variant has: at the top of a document, and wherever else the schema has them.
var (
	lockstepSections = []string{"name", "pools", "packages", "values", "node_values"}
	lockstepKeys     = []string{"on_change", "check", "absent", "ssh_keys_exclusive", "template", "secret"}
)

func isLockstepKey(field string) bool {
	return slices.Contains(lockstepSections, field) || slices.Contains(lockstepKeys, field[strings.LastIndex(field, ".")+1:])
}

// notInLockstep says what to write in place of the other variants' keys.
var notInLockstep = map[string]string{
	"metadata":         "write name and pools at the top level",
	"openshift":        "write kernel_arguments at the top level, and the rest in a MachineConfig",
	"systemd.quadlets": "write each as a file in /etc/containers/systemd",
}

// pathKeys are the keys that the lockstep variant adds to a file, a directory and a link.
type pathKeys struct {
	extras.Keys
	Absent bool `json:"absent"`
}

// pathEntry is a file, a directory or a link as the document has it.
type pathEntry interface {
	Key() string
	keys() pathKeys
}

func (k pathKeys) keys() pathKeys { return k }

// translatePaths is translate for files, directories and links. It takes their rules, and the absent ones, into the extras.
func translatePaths[From pathEntry, To any](
	t *translator, from []From, v manifest.Value, each func(From, manifest.Value) (To, manifest.Value),
) list[To] {
	present := list[To]{at: v}
	for i, entry := range from {
		at := v.Index(i)
		t.extras.Give(extras.Subject{Path: entry.Key()}, entry.keys().Keys)
		if !entry.keys().Absent {
			present.add(each(entry, at))
			continue
		}
		t.extras.Absent = append(t.extras.Absent, extras.AbsentPath{Path: entry.Key(), At: at.Get("path")})
		for key, value := range at.Fields() {
			if !slices.Contains([]string{"path", "absent", "on_change", "check"}, key) && value.IsSet() {
				value.Errorf("an absent path has only path, on_change and check; remove this key, or absent")
			}
		}
	}
	return present
}

// claimAbsent refuses an absent path at which the document also has an entry.
func (t *translator) claimAbsent(taken paths) {
	for i, absent := range t.extras.Absent {
		if absent.Path != "" {
			taken.claim(absent.Path, ignition.Absent, i, absent.At)
		}
	}
}
