package resource

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/wellknown"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// live are the settings of the running kernel that outlast the file which set them: sysctls and loaded modules. Each goes by its
// path under /proc/sys or /sys/module. The ledger has the value from before a config first set it.
type live struct{}

const (
	sysctlDir = "/proc/sys/"
	moduleDir = "/sys/module/"
	loaded    = "loaded"
)

// oneWay are the sysctls that the kernel does not let go back.
var oneWay = []string{"kernel/modules_disabled", "kernel/kexec_load_disabled", "kernel/unprivileged_bpf_disabled", "kernel/yama/ptrace_scope"}

// LiveChange is a setting that a changed file has, or had.
type LiveChange struct {
	Path string `json:"path"`
	Swap[string]
	// Set means that the plan itself gives it the value After. Otherwise the file's action gives it one.
	Set bool `json:"set,omitempty"`
}

// settingsIn lists the settings that a file's text has.
func (m Machine) settingsIn(kind wellknown.Live, text string) (paths []string) {
	for line := range strings.Lines(text) {
		key, _, assigns := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "-"), "=")
		switch key = strings.TrimSpace(key); {
		case key == "" || key[0] == '#' || key[0] == ';':
		case kind == wellknown.Module:
			paths = append(paths, moduleDir+path.Base(strings.ReplaceAll(strings.Fields(key)[0], "-", "_")))
		case assigns:
			if first := strings.IndexAny(key, "./"); first >= 0 && key[first] == '.' { // As in sysctl.d(5).
				key = strings.NewReplacer(".", "/", "/", ".").Replace(key)
			}
			pattern := sysctlDir + path.Clean("/" + key)[1:]
			matches, _ := filepath.Glob(filepath.Join(m.Files.Root, pattern))
			if len(matches) == 0 {
				paths = append(paths, pattern)
			}
			for _, match := range matches {
				paths = append(paths, path.Join("/", strings.TrimPrefix(match, m.Files.Root)))
			}
		}
	}
	return paths
}

// liveValue is empty for a module that is not loaded, and for a sysctl that does not exist.
func (m Machine) liveValue(setting string) string {
	if strings.HasPrefix(setting, moduleDir) {
		if _, err := os.Stat(filepath.Join(m.Files.Root, setting)); err != nil {
			return ""
		}
		return loaded
	}
	value, _ := os.ReadFile(filepath.Join(m.Files.Root, setting))
	return strings.TrimSpace(string(value))
}

func (live) plan(context.Context, *planner) error { return nil }

// vet looks only at files with a rule of their own. Any other takes effect by a reboot, or as the disruption policy has it.
func (live) vet(ctx context.Context, p *planner) (err error) {
	in := func(name string, e Entry, rule *pb.Rule) []string {
		known, _ := wellknown.Lookup(name)
		if known.Live == "" || e.Digest == "" || len(rule.GetActions()) == 0 || err != nil {
			return nil
		}
		var text []byte
		text, err = p.settings(ctx, e.Digest)
		return p.settingsIn(known.Live, string(text))
	}
	var wanted, before, after []string
	for _, g := range p.goals {
		if g.record.Want != nil {
			wanted = append(wanted, in(g.record.Name, g.Entry, g.record.Rule)...)
		}
	}
	for _, c := range p.Paths {
		before, after = append(before, in(c.Name, c.Before, c.rule)...), append(after, in(c.Name, c.After, c.rule)...)
	}
	p.Ledger.Live = maps.Clone(p.old.Live)
	maps.DeleteFunc(p.Ledger.Live, func(setting, _ string) bool { return !slices.Contains(wanted, setting) })
	for _, setting := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(before, after)))) {
		original, known := p.old.Live[setting]
		c := LiveChange{Path: setting, Swap: Swap[string]{p.liveValue(setting), original}}
		switch stays := slices.Contains(wanted, setting); {
		case slices.Contains(oneWay, strings.TrimPrefix(setting, sysctlDir)) && c.Before != "":
			p.lasting = append(p.lasting, setting)
		case stays && !known && !slices.Contains(before, setting):
			if p.Ledger.Live == nil {
				p.Ledger.Live = map[string]string{}
			}
			p.Ledger.Live[setting] = c.Before
		case stays, c.Before == "", slices.Contains(after, setting) && !known:
		case !known, original == "" && p.inUse(setting):
			p.lasting = append(p.lasting, setting)
		default:
			c.Set = true
		}
		p.Live = append(p.Live, c)
	}
	return err
}

func (m Machine) inUse(module string) bool {
	users, _ := os.ReadFile(filepath.Join(m.Files.Root, module, "refcnt"))
	return cmp.Or(strings.TrimSpace(string(users)), "0") != "0"
}

// summarize prices the settings that only a boot takes back.
func (live) summarize(_ context.Context, p *planner) (lines []line) {
	for _, setting := range p.lasting {
		shown := &pb.NodeChange{Subject: pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_PATH, Name: setting, Effect: changed, Detail: "only a boot takes it back"}
		lines = append(lines, line{disruption.Change{Kind: disruption.Other, Name: setting}, []*pb.NodeChange{shown}})
	}
	return lines
}

func (live) apply(ctx context.Context, m Machine, p *Plan) (tasks []func() error) {
	for _, c := range p.Live {
		tasks = append(tasks, func() error {
			switch now := m.liveValue(c.Path); {
			case !c.Set, now == c.After, now == "":
			case strings.HasPrefix(c.Path, moduleDir):
				// A module that has found a user meanwhile cannot go, and must not keep a rollback from ending.
				if err := m.Programs.Run(ctx, host.Run, []string{"modprobe", "--remove", "--", path.Base(c.Path)}); !p.undo {
					return err
				}
			case c.After != "":
				return os.WriteFile(filepath.Join(m.Files.Root, c.Path), []byte(c.After+"\n"), 0o644)
			}
			return nil
		})
	}
	return tasks
}

func (live) check(context.Context, Machine, *Plan) error { return nil }

func (live) reverse(p, back *Plan) {
	for _, c := range p.Live {
		back.Live = append(back.Live, LiveChange{Path: c.Path, Swap: c.reversed(), Set: true})
	}
}
