package show

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// The words of a plan, which its text and its Markdown share.

// fewNodes is how many nodes of a group are named.
const fewNodes = 5

var (
	signs  = map[string]string{"added": "+", "created": "+", "changed": "~", "may change": "?", "removed": "-", "deleted": "-"}
	titles = map[string]string{
		"dropin": "drop-in", "os": "OS", "kernelArguments": "kernel arguments", "fips": "FIPS mode", "firstBoot": "first-boot settings",
		"downloads": "trust for downloads", "absent": "absent path",
	}
	verbs = map[pb.Cost]string{
		pb.Cost_COST_UNCHANGED: "do nothing", pb.Cost_COST_WRITE: "only write", pb.Cost_COST_RELOAD: "reload", pb.Cost_COST_RESTART: "restart a service",
		pb.Cost_COST_DRAIN: "drain", pb.Cost_COST_REBOOT: "drain and reboot",
	}
	// costs is in the order of a tally's columns.
	costs = []pb.Cost{pb.Cost_COST_REBOOT, pb.Cost_COST_DRAIN, pb.Cost_COST_RESTART, pb.Cost_COST_RELOAD, pb.Cost_COST_WRITE, pb.Cost_COST_UNCHANGED}
)

func title(d *pb.Difference) string { return cmp.Or(titles[d.GetKind()], d.GetKind()) }

func counts(t *pb.Tally) []int32 {
	return []int32{t.GetReboot(), t.GetDrain(), t.GetRestart(), t.GetReload(), t.GetWrite(), t.GetUnchanged()}
}

// headline is the whole plan in a sentence.
func headline(p *pb.PlanResponse) string {
	if !p.GetChanged() {
		return fmt.Sprintf("No changes: revision %d already has all this.", p.GetRevision())
	}
	var parts []string
	for i, n := range counts(p.GetTally()) {
		if n > 0 && costs[i] != pb.Cost_COST_UNCHANGED {
			parts = append(parts, text.Count(int(n), "node")+" would "+verbs[costs[i]])
		}
	}
	line := strings.Join(parts, ", ") + "."
	switch {
	case len(parts) == 0:
		line = "No node would have anything to do."
	case p.GetTally().GetUpperBound():
		line = "At most, " + line
	}
	if len(parts) > 0 && p.GetTally().GetReboot() == 0 {
		line += " None would reboot."
	}
	if blocked := int(p.GetTally().GetBlocked()); blocked > 0 {
		if len(parts) == 0 {
			line = "No node would be updated."
		}
		line += " " + text.Count(blocked, "node") + " would be blocked."
	}
	moving := 0
	for _, move := range p.GetMoves() {
		moving += len(move.GetNodes())
	}
	if moving > 0 {
		line += " " + text.Count(moving, "node") + " would change pool."
	}
	if held := slices.DeleteFunc(slices.Clone(p.GetPools()), func(pool *pb.PoolPlan) bool { return pool.GetHeld() == "" }); len(held) > 0 {
		line += " " + text.Count(len(held), "pool") + " would be held for an incomplete release."
	}
	return line
}

// changedObjects leaves out those that were given and are the same, and counts them.
func changedObjects(p *pb.PlanResponse) (changed []*pb.ObjectChange, same int) {
	changed = slices.DeleteFunc(slices.Clone(p.GetObjects()), func(o *pb.ObjectChange) bool { return o.GetResult() == "unchanged" })
	return changed, len(p.GetObjects()) - len(changed)
}

// eventful leaves out the pools of which there is nothing to say.
func eventful(p *pb.PlanResponse) []*pb.PoolPlan {
	return slices.DeleteFunc(slices.Clone(p.GetPools()), func(pool *pb.PoolPlan) bool {
		return pool.GetResult() == "unchanged" && pool.GetTarget() == pool.GetPreviousTarget() && pool.GetHeld() == "" &&
			len(pool.GetForecasts())+len(pool.GetNotes()) == 0
	})
}

// quoter sets off text that comes from a user's file.
type quoter func(string) string

func bare(s string) string { return s }

func (q quoter) list(items []string, few int) string {
	quoted := slices.Clone(items)
	for i := range min(len(quoted), few) {
		quoted[i] = q(quoted[i])
	}
	return text.Some(quoted, few, ", ")
}

func (q quoter) target(p *pb.PoolPlan) string {
	before, after := q(Short(p.GetPreviousTarget())), q(Short(p.GetTarget()))
	switch {
	case p.GetResult() == "deleted":
		return "deleted"
	case p.GetTarget() == "":
		return "has no target"
	case p.GetComparedWith() != "":
		return "new, at " + after + ", compared with pool " + q(p.GetComparedWith())
	case p.GetPreviousTarget() == "":
		return "new, at " + after
	case p.GetPreviousTarget() == p.GetTarget():
		return "stays at " + after
	}
	return before + " -> " + after
}

// origin says which config a difference comes from.
func (q quoter) origin(d *pb.Difference) string {
	config, previous := d.GetConfig(), d.GetPreviousConfig()
	var parts []string
	if config != "" {
		parts = append(parts, "from "+q(config))
	}
	if overrides := d.GetOverrides(); len(overrides) > 0 {
		// Ignition merges these field by field, so the earlier configs still have their say.
		if kind := d.GetKind(); kind == "user" || kind == "group" || kind == "unit" {
			parts = append(parts, "merged over "+q.list(overrides, few))
		} else {
			parts = append(parts, "overrides "+q.list(overrides, few))
		}
	}
	if previous != "" && previous != config && !slices.Contains(d.GetOverrides(), previous) {
		parts = append(parts, "was from "+q(previous))
	}
	return strings.Join(parts, ", ")
}

func price(d *pb.Difference) string {
	switch {
	case d.GetKind() == "values":
		return "no cost by itself"
	case d.GetCost() <= pb.Cost_COST_UNCHANGED:
		return "no cost"
	case d.GetUncertain():
		return disruption.CostName(d.GetCost()) + " at most"
	}
	return disruption.CostName(d.GetCost())
}

// outcome is what a group of nodes would do: "3 nodes would reload, at most".
func outcome(f *pb.Forecast) string {
	line := text.Count(len(f.GetNodes()), "node") + " would " + verbs[f.GetCost()]
	switch least := f.GetLeastCost(); {
	case least == f.GetCost():
	case least == pb.Cost_COST_UNCHANGED:
		line += ", at most"
	default:
		line += " at most, and " + verbs[least] + " at least"
	}
	return line
}

// starting says where a group of nodes starts from, if that is not its pool's present target.
func (q quoter) starting(p *pb.PoolPlan, f *pb.Forecast) string {
	hash := func(name string) string { return name[strings.LastIndexByte(name, '-')+1:] }
	var parts []string
	if from := f.GetPreviousPool(); from == "" {
		parts = append(parts, "in no pool until now")
	} else if from != p.GetName() {
		parts = append(parts, "moving from pool "+q(from))
	}
	if f.GetCurrent() == "" {
		parts = append(parts, "with no config yet")
	} else if hash(f.GetCurrent()) != hash(p.GetPreviousTarget()) {
		parts = append(parts, "now on "+q(Short(f.GetCurrent())))
	}
	return strings.Join(parts, ", ")
}

func (q quoter) move(m *pb.PoolMove) string {
	pool := func(name string) string {
		if name == "" {
			return "no pool"
		}
		return q(name)
	}
	return text.Count(len(m.GetNodes()), "node") + " from " + pool(m.GetFrom()) + " to " + pool(m.GetTo()) + ": " + q.list(m.GetNodes(), fewNodes)
}

// repeat is some differences that a plan has under a pool already.
type repeat struct {
	pool  string
	names []string
}

// firstTold takes out the differences that the plan has told of already, and groups those by where it did.
func firstTold(all []*pb.Difference) (fresh []*pb.Difference, repeats []repeat) {
	for _, d := range all {
		if d.GetSameAs() == "" {
			fresh = append(fresh, d)
			continue
		}
		i := slices.IndexFunc(repeats, func(r repeat) bool { return r.pool == d.GetSameAs() })
		if i < 0 {
			i, repeats = len(repeats), append(repeats, repeat{pool: d.GetSameAs()})
		}
		repeats[i].names = append(repeats[i].names, strings.TrimSpace(title(d)+" "+d.GetName()))
	}
	return fresh, repeats
}

func (q quoter) repeat(r repeat) string {
	return "As in pool " + q(r.pool) + ": " + q.list(r.names, fewNodes)
}

// loss is one thing that nodes would lose.
type loss struct{ kind, name string }

// removal is a loss, and the pools whose nodes it is for.
type removal struct {
	loss
	pools []string
}

// removals lists the entries, keys, arguments and extensions that go, for nodes that change pool too.
func removals(p *pb.PlanResponse) []removal {
	var all []removal
	index := map[loss]int{}
	note := func(pool string, lost loss) {
		i, seen := index[lost]
		if !seen {
			index[lost], all = len(all), append(all, removal{lost, []string{pool}})
		} else if pools := all[i].pools; pools[len(pools)-1] != pool {
			all[i].pools = append(all[i].pools, pool)
		}
	}
	for _, pool := range p.GetPools() {
		var differences []*pb.Difference
		if pool.GetTally().GetNodes() > 0 {
			differences = slices.Clone(pool.GetDifferences())
		}
		for _, f := range pool.GetForecasts() {
			differences = append(differences, f.GetDifferences()...)
		}
		for _, d := range differences {
			if d.GetResult() == "removed" {
				note(pool.GetName(), loss{title(d), d.GetName()})
				continue
			}
			for _, told := range d.GetDetails() {
				kind := map[string]string{"ssh key": "SSH key of " + d.GetName(), "extension": "extension", "argument": "kernel argument"}[told.GetName()]
				if kind != "" && told.GetAfter() == "" && !replaced(d, told) {
					note(pool.GetName(), loss{kind, abridge(told.GetBefore())})
				}
			}
		}
	}
	return all
}

// replaced says whether a kernel argument that goes only gets another value.
func replaced(d *pb.Difference, gone *pb.Detail) bool {
	key, _, _ := strings.Cut(gone.GetBefore(), "=")
	return gone.GetName() == "argument" && slices.ContainsFunc(d.GetDetails(), func(other *pb.Detail) bool { return strings.HasPrefix(other.GetAfter(), key+"=") })
}

var longKey = regexp.MustCompile(`(AAAA[\w+/]{16})[\w+/]{60,}([\w+/]{16}=*)`)

// abridge cuts the middle out of a long SSH key.
func abridge(value string) string { return longKey.ReplaceAllString(value, "$1…$2") }

// detailLines spells details as the lines of a diff, each with its sign first.
func detailLines(details []*pb.Detail) []string {
	var lines []string
	for _, d := range details {
		before, after, from := abridge(d.GetBefore()), abridge(d.GetAfter()), ""
		if d.GetConfig() != "" {
			from = "  (" + d.GetConfig() + ")"
		}
		add := func(sign, value string) { lines = append(lines, sign+" "+text.Line(d.GetName()+": "+value)) }
		switch {
		case before == "":
			add("+", after+from)
		case after == "":
			add("-", before+from)
		case len(before)+len(after) < 60:
			add("~", before+" -> "+after+from)
		default:
			add("-", before)
			add("+", after+from)
		}
	}
	return lines
}

// diffLines returns a diff's lines, with nothing in them that a terminal would obey.
func diffLines(d *pb.Difference) []string {
	if d.GetDiff() == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(text.Block(d.GetDiff()), "\n"), "\n")
}
