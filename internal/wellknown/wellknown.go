// Package wellknown is the table of paths whose programs Lockstep knows: how a change there is checked, and how it takes
// effect. It does no I/O.
//
// The renderer copies the actions into a config of `variant: lockstep` when it reads one, so a change to them here alters no
// stored config. The daemon looks the checks up itself, for every format.
package wellknown

import (
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Turn says when an entry's actions come, among those of one update.
type Turn int

// The turns, in order.
const (
	TemporaryFiles Turn = iota - 5
	Modules
	KernelSettings
	Devices
	Trust
	WithServices
)

// Live is a kind of setting that stays in the running system when its file is removed. The daemon saves its value beforehand.
type Live string

// The kinds.
const (
	Sysctl Live = "sysctl"
	Module Live = "module"
)

// File stands, among a check's or an action's arguments, for the path that changes. Such a command is left out if no file is there.
const File = "{}"

// Entry is one row of the table.
type Entry struct {
	// Paths are patterns. One that ends in a slash covers that directory and all below it.
	Paths []string
	// Check must succeed after a change, on a machine that has its program. RuntimeDir is a directory that it needs.
	Check      []string
	RuntimeDir string
	// Complaint is set if the check also fails for reasons that are not the file's. It matches the lines of its output that count.
	Complaint string
	// Actions make a change take effect, a removal too. Each is left out on a machine that does not use its unit or program.
	Actions []*pb.Action
	Turn    Turn
	Live    Live
}

// Lookup returns the first entry that covers a path.
func Lookup(name string) (Entry, bool) {
	if unit := QuadletUnit(name); unit != "" {
		start := &pb.Action{Type: pb.ActionType_ACTION_TYPE_RESTART, Unit: unit, IfInUse: true}
		return Entry{Check: quadletCheck, Actions: []*pb.Action{daemonReload, start}}, true
	}
	covers := func(pattern string) bool {
		matches, _ := path.Match(pattern, name) // The patterns are valid.
		return matches || strings.HasSuffix(pattern, "/") && strings.HasPrefix(name+"/", pattern)
	}
	for _, e := range table {
		if slices.ContainsFunc(e.Paths, covers) {
			return e, true
		}
	}
	return Entry{}, false
}

// PathRule returns the default rule for a path, or nil if there is none.
func PathRule(name string) *pb.Rule {
	if rest, ok := strings.CutPrefix(name, "/etc/systemd/system/"); ok {
		unit, dropin, nested := strings.Cut(rest, "/")
		if unit, isDropins := strings.CutSuffix(unit, ".d"); path.Ext(unit) != "" && (!nested || isDropins && !strings.Contains(dropin, "/")) {
			return UnitRule(unit)
		}
	}
	e, known := Lookup(name)
	if !known {
		return nil
	}
	rule := &pb.Rule{Origin: pb.RuleOrigin_RULE_ORIGIN_DEFAULT}
	for _, action := range e.Actions {
		action = proto.CloneOf(action)
		action.Command = ForPath(action.GetCommand(), name)
		rule.Actions = append(rule.Actions, action)
	}
	return rule
}

// ForPath returns a command of the table's with a path in place of File.
func ForPath(command []string, name string) []string {
	command = slices.Clone(command)
	if i := slices.Index(command, File); i >= 0 {
		command[i] = name
	}
	return command
}

// UnitRule returns the default rule for a unit and its drop-ins: it is started when it becomes enabled, restarted if it runs,
// and stopped when it goes.
func UnitRule(unit string) *pb.Rule {
	rule := &pb.Rule{Origin: pb.RuleOrigin_RULE_ORIGIN_DEFAULT, Actions: []*pb.Action{restart(unit)}}
	switch kind := path.Ext(unit); {
	case kind == ".slice", kind == ".scope", kind == ".device", strings.HasPrefix(unit, "user@"):
		rule.Actions = []*pb.Action{daemonReload} // A restart would end all that runs in it.
	case !Restartable(unit), strings.HasSuffix(unit, "-"+kind), kind == ".wants", kind == ".requires":
		rule.Actions = []*pb.Action{reboot}
	}
	return rule
}

// Restartable says whether a unit can be restarted without ending sessions, workloads or the network.
func Restartable(unit string) bool {
	return !slices.ContainsFunc(fixtures, func(pattern string) bool {
		matches, _ := path.Match(pattern, unit) // The patterns are valid.
		return matches
	})
}

// QuadletUnit returns the service that podman generates from a path, or "".
func QuadletUnit(name string) string {
	suffix, known := quadletSuffixes[path.Ext(name)]
	if !known || !strings.HasPrefix(name, quadletDir) || strings.HasPrefix(name, quadletDir+"users/") {
		return ""
	}
	return strings.TrimSuffix(path.Base(name), path.Ext(name)) + suffix + ".service"
}
