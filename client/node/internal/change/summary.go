package change

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	created = pb.NodeChangeEffect_NODE_CHANGE_EFFECT_CREATED
	changed = pb.NodeChangeEffect_NODE_CHANGE_EFFECT_CHANGED
	removed = pb.NodeChangeEffect_NODE_CHANGE_EFFECT_REMOVED
)

// Summary tells a plan that was just made to people, who may not be allowed to see what the machine holds: it names what
// differs, and quotes no contents, digests or settings of accounts.
func (p *Plan) Summary(config string, policy *pb.DisruptionPolicy) *pb.NodePlan {
	out := &pb.NodePlan{Config: config, Cost: p.Cost, Message: p.Why}
	priced := map[string]disruption.Change{}
	for _, c := range p.priced {
		priced[c.Name] = c
	}
	add := func(name string, c *pb.NodeChange) {
		if c.Cost = pb.Cost_COST_WRITE; name != "" {
			c.Cost, c.Rule = disruption.PriceAlone(priced[name], policy)
		}
		out.Changes = append(out.Changes, c)
	}
	// What has no price is only set again as it is, but for a directory that is made or removed with what it holds.
	isPriced := func(name string) bool { return priced[name].Name != "" }
	if p.OS != nil {
		add(pricedOS, imageSummary(*p.OS))
	}
	if p.Kernel != nil {
		for _, c := range p.Kernel.summary() {
			add(pricedKernel, c)
		}
	}
	for _, c := range p.Accounts {
		if isPriced(c.String()) {
			add(c.String(), c.summary())
		}
	}
	for _, c := range p.Units {
		if isPriced(c.Name) {
			add(c.Name, c.summary())
		}
	}
	for _, c := range p.Paths {
		if isPriced(c.Name) || c.Name == "" && c.Before != c.After {
			add(c.Name, c.summary())
		}
	}
	// What is overwritten or lost matters more to whoever adopts a machine than what is new, so it is the last to be left out.
	rank := func(c *pb.NodeChange) int {
		return slices.Index([]pb.NodeChangeEffect{removed, changed, created}, c.GetEffect())
	}
	slices.SortStableFunc(out.Changes, func(a, b *pb.NodeChange) int {
		return cmp.Or(cmp.Compare(b.GetCost(), a.GetCost()), cmp.Compare(rank(a), rank(b)))
	})
	for _, action := range p.Actions {
		out.Actions = append(out.Actions, &pb.Action{Type: action.Type, Unit: action.Unit})
	}
	if p.RestartsDaemon && p.Cost < pb.Cost_COST_REBOOT {
		out.Message += "; the daemon restarts itself"
	}
	return disruption.Bounded(out)
}

func (c PathChange) summary() *pb.NodeChange {
	out := &pb.NodeChange{Subject: pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_PATH, Name: cmp.Or(c.Name, c.Path), Effect: changed}
	var details []string
	differs := func(is bool, aspect, detail string) {
		if is {
			out.Aspects, details = append(out.Aspects, aspect), append(details, cmp.Or(detail, aspect))
		}
	}
	switch before, after := c.Before, c.After; {
	case before.Kind == host.Absent:
		out.Effect, details = created, []string{string(after.Kind)}
	case after.Kind == host.Absent:
		out.Effect, details = removed, []string{string(before.Kind)}
	case before.Kind != after.Kind:
		differs(true, "kind", fmt.Sprintf("%s to %s", before.Kind, after.Kind))
	default:
		differs(before.Digest != after.Digest || after.Kind == hardlink, "contents", "")
		differs(before.Target != after.Target, "target", "")
		differs(before.Mode != after.Mode, "mode", fmt.Sprintf("mode %04o to %04o", before.Mode, after.Mode))
		differs(before.owner() != after.owner(), "owner", fmt.Sprintf("owner %s to %s", before.owner(), after.owner()))
	}
	if !c.Wanted && c.Name != "" {
		details = append(details, "no config names it any more")
	}
	out.Detail = strings.Join(details, ", ")
	return out
}

func (e Entry) owner() string {
	return cmp.Or(e.User, fmt.Sprint(e.UID)) + ":" + cmp.Or(e.Group, fmt.Sprint(e.GID))
}

func (c UnitChange) summary() *pb.NodeChange {
	out := &pb.NodeChange{
		Subject: pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_UNIT, Name: c.Name, Effect: changed, Aspects: []string{"enablement"},
	}
	switch {
	case c.Preset:
		out.Detail = "enabled if the machine's presets say so"
	case c.After:
		out.Detail = "enabled"
	default:
		out.Detail = "disabled"
	}
	return out
}

func (c AccountChange) summary() *pb.NodeChange {
	out := &pb.NodeChange{Subject: pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_USER, Name: c.Name, Effect: changed}
	if c.Group {
		out.Subject = pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_GROUP
	}
	switch {
	case c.Before == nil:
		out.Effect = created
	case c.After == nil:
		out.Effect = removed
	default:
		for setting, value := range c.After {
			if _, membership := setting.Membership(); membership {
				out.Aspects = append(out.Aspects, "groups")
			} else if value != c.Before[setting] || len(c.After) == 1 { // Keys that are out of place only move.
				out.Aspects = append(out.Aspects, string(setting))
			}
		}
		slices.Sort(out.Aspects)
		out.Aspects = slices.Compact(out.Aspects)
		out.Detail = strings.Join(out.Aspects, ", ")
	}
	return out
}

func (k KernelChange) summary() (out []*pb.NodeChange) {
	const subject = pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_ARGUMENT
	list := func(effect pb.NodeChangeEffect, arguments, configs []string) {
		for _, argument := range arguments {
			if argument != key(argument) && !slices.Contains(configs, argument) {
				argument = key(argument) + "=…" // The machine's own can hold secrets.
			}
			out = append(out, &pb.NodeChange{Subject: subject, Name: argument, Effect: effect})
		}
	}
	list(removed, without(k.Before, k.After), k.Own.Before.Added)
	list(created, without(k.After, k.Before), k.Own.After.Added)
	if len(out) == 0 {
		return []*pb.NodeChange{{Subject: subject, Name: pricedKernel, Effect: changed, Aspects: []string{"order"}, Detail: "order"}}
	}
	return out
}

func imageSummary(s Swap[host.Deployment]) *pb.NodeChange {
	out := &pb.NodeChange{
		Subject: pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_IMAGE, Name: s.After.String(), Effect: changed,
		Detail: "from " + cmp.Or(s.Before.String(), "the one that it came with"),
	}
	if s.Before.Image != s.After.Image {
		out.Aspects = append(out.Aspects, "image")
	}
	if s.Before.ExtensionsImage != s.After.ExtensionsImage || !slices.Equal(s.Before.Extensions, s.After.Extensions) {
		out.Aspects = append(out.Aspects, "extensions")
	}
	if s.Before.KernelType != s.After.KernelType {
		out.Aspects = append(out.Aspects, "kernelType")
	}
	return out
}
