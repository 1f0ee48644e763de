package revise

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/guard"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// mostSurprises is how many ways of losing something one refusal lists.
const mostSurprises = 20

// setGuard gives a rendered apply its guard.
func (r *Reviser) setGuard(ctx context.Context, d *draft) error {
	if !d.guarded {
		return nil
	}
	after, err := r.newHead(ctx, d.base.Number+1, d.catalog(), d.blobs)
	if err != nil {
		return err
	}
	d.guard = &guard.Guard{Before: d.base, After: after, Replaced: map[string]bool{}}
	for name, config := range d.given {
		stored := d.baseConfigs[name]
		// A prune is the whole truth about its owner's objects, wherever their files have moved.
		owned := d.pruning && stored.GetOwner() == d.configs[name].GetOwner()
		if stored == nil || owned || !config.NamedAfterFile() || !elsewhere(stored, d.configs[name]) {
			continue
		}
		old, err := r.Configs(ctx, []*record.Config{stored})
		if err != nil {
			return err
		}
		d.guard.Replaced[name] = config.Replaces(old[0])
	}
	return nil
}

// elsewhere says whether two versions of a config come from different files. Without their origins it goes by their paths.
func elsewhere(a, b *record.Config) bool {
	if len(a.GetOrigin()) > 0 && len(b.GetOrigin()) > 0 {
		return !bytes.Equal(a.GetOrigin(), b.GetOrigin())
	}
	return path.Clean(a.GetFile()) != path.Clean(b.GetFile())
}

// surprises returns what an apply would do that its author did not ask for. Force makes notices of them.
func (d *draft) surprises(f *fleet.Fleet) (found renderer.Diagnostics) {
	if d.guard == nil {
		return nil
	}
	add := func(severity pb.Severity, file, what, advice string) {
		if d.force {
			severity = pb.Severity_SEVERITY_NOTICE
		} else {
			what += "; " + advice + ", or pass --force"
		}
		found = append(found, &pb.Diagnostic{Severity: severity, File: file, Message: what})
	}
	if pruned := d.pruned(); len(pruned) > 0 && d.failedFile() != "" && !d.renamesOnly() {
		add(pb.Severity_SEVERITY_ERROR, d.failedFile(), "the file has no objects, as if whatever writes it had failed, and --prune would delete "+
			text.Some(pruned, 10, ", "), "restore its contents, remove the file")
	}
	losses := slices.DeleteFunc(d.guard.Fleet(f), func(loss guard.Loss) bool { return !d.scope.Has(loss.From) })
	for _, loss := range losses[:min(len(losses), mostSurprises)] {
		file, advice := d.advice(loss)
		add(pb.Severity_SEVERITY_ERROR, file, loss.String(), advice)
	}
	occupied := map[string]bool{}
	for _, n := range f.Nodes {
		occupied[n.Pool] = true
	}
	for _, name := range slices.Sorted(maps.Keys(d.pools)) {
		spec, old := d.pools[name].GetSpec(), d.base.Pools[name].GetSpec()
		switch {
		case len(found) >= mostSurprises:
		case spec.GetConfigSelector() == "" && spec.GetNodeSelector() != "" && !proto.Equal(spec, old):
			add(pb.Severity_SEVERITY_ERROR, "", "pool "+name+" selects nodes and no configs, so any node in it would lose all of its own",
				"give it a machineConfigSelector")
		case !occupied[name] && old != nil && d.bearing[name]:
			// No machine is harmed yet, but the next to join would lack them.
			if lost := d.guard.Lost(name, name); len(lost) > 0 {
				file, advice := d.advice(guard.Loss{From: name, To: name, Configs: lost})
				add(pb.Severity_SEVERITY_WARNING, file, "pool "+name+", which has no nodes, loses "+text.Some(lost, 10, ", "), advice)
			}
		}
	}
	return found
}

// renamesOnly says whether the draft has as many configs as before, and the same pools, targets and rules.
func (d *draft) renamesOnly() bool {
	if len(d.configs) < len(d.baseConfigs) || !proto.Equal(d.disruption, d.base.Catalog.GetDisruption()) {
		return false
	}
	return maps.EqualFunc(d.pools, d.base.Pools, func(a, b *record.Pool) bool {
		return proto.Equal(a.GetSpec(), b.GetSpec()) && a.GetTarget().GetHash() == b.GetTarget().GetHash() && a.GetHeld() == ""
	})
}

// failedFile returns a file that is empty, or that once had a config and now has something else, or "".
func (d *draft) failedFile() string {
	if len(d.emptyFiles) > 0 {
		return d.emptyFiles[0]
	}
	had := map[string]bool{}
	for name, config := range d.baseConfigs {
		if d.configs[name] == nil {
			had[path.Base(config.GetFile())] = true
		}
	}
	for _, file := range d.skippedFiles {
		if had[path.Base(file)] {
			return file
		}
	}
	return ""
}

// pruned names the objects that the draft deletes, or takes back to their defaults.
func (d *draft) pruned() (objects []string) {
	for _, name := range slices.Sorted(maps.Keys(d.baseConfigs)) {
		if d.configs[name] == nil {
			objects = append(objects, "config "+name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.base.Pools)) {
		if d.base.Pools[name].GetOwner() != "" && d.pools[name].GetOwner() == "" {
			objects = append(objects, "pool "+name)
		}
	}
	if d.base.Catalog.GetDisruption() != nil && d.disruption == nil && !d.givenPolicy {
		objects = append(objects, "policy "+policyName)
	}
	return objects
}

// advice says how to avoid a loss, and in which file if that is known.
func (d *draft) advice(loss guard.Loss) (file, advice string) {
	if loss.To == "" {
		return "", "change the pools' nodeSelectors or the nodes' labels"
	}
	name := loss.Configs[0]
	switch old, now := d.baseConfigs[name], d.configs[name]; {
	case d.guard.Replaced[name]:
		return now.GetFile(), fmt.Sprintf("%s is named after its file, and came from another one (%s), with other entries: "+
			"unless that has only moved, rename one of the files",
			name, old.GetFile())
	case !maps.Equal(old.GetLabels(), now.GetLabels()):
		return now.GetFile(), fmt.Sprintf("%s has one role, and this gives it another: to serve both pools, apply a copy under "+
			"another name, or let both pools' machineConfigSelectors select one role", name)
	}
	return "", fmt.Sprintf("let the machineConfigSelector of pool %s select them", loss.To)
}
