package operate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// deletesAtOnce is how many holders of a secret one transaction takes it from.
const deletesAtOnce = 24

// Holders returns each of some pools and nodes once, by name, and the pools first.
func Holders(pools, nodes []string) (holders []fleet.Holder) {
	for _, pool := range pools {
		holders = append(holders, fleet.Holder{Pool: pool})
	}
	for _, node := range nodes {
		holders = append(holders, fleet.Holder{Node: node})
	}
	slices.SortFunc(holders, compareHolders)
	return slices.Compact(holders)
}

func compareHolders(a, b fleet.Holder) int {
	return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Pool, b.Pool))
}

// poolsOf returns the pools of some holders. A confined operator's transaction then fails if a node has moved meanwhile.
func (o Operator) poolsOf(holders []fleet.Holder) []string {
	var pools []string
	for _, h := range holders {
		pools = append(pools, o.Fleet.PoolOfHolder(h))
	}
	pools = sortedSet(pools)
	for _, pool := range pools {
		if o.Scope.Confined() {
			o.Tx.RequirePool(pool)
		}
	}
	return pools
}

// SetSecret gives all holders a value, or none of them. Same has the versions that are known to be of that value. A holder
// with one of those keeps it, so that nothing rolls out. The result says for each holder whether it has a new version.
func (o Operator) SetSecret(name string, value []byte, holders []fleet.Holder, same map[string]bool) (changed []bool, err error) {
	var words []string
	for i, h := range holders {
		old := o.Fleet.Secrets[h][name]
		switch {
		case o.Tx.Full():
			return nil, status.Errorf(codes.InvalidArgument,
				"one call can give this value to %d of these pools and nodes, and not to %d; set it for a few at a time", i, len(holders))
		case old == nil && h.Node != "" && len(o.Fleet.Secrets[h]) >= state.MaxOwnSecrets:
			return nil, status.Errorf(codes.FailedPrecondition,
				"%s has %d secrets of its own, which is the limit; delete one, or set this one for its pool", h, state.MaxOwnSecrets)
		case old != nil && same[old.GetVersion()]:
			o.Tx.ConfirmSecret(old, o.Name)
			changed, words = append(changed, false), append(words, h.String()+" (unchanged)")
		default:
			if err := o.checkNoneLeftWaiting(old, holders); err != nil {
				return nil, err
			}
			o.Tx.PutSecret(h, name, value, o.Name)
			changed, words = append(changed, true), append(words, h.String())
		}
	}
	o.Tx.Audit(o.Name, fmt.Sprintf("set secret %s for %s", name, strings.Join(words, ", ")), o.poolsOf(holders)...)
	return changed, nil
}

// checkNoneLeftWaiting refuses to replace a value in a pool that was to prove it for others. The pool would finish with the new
// value, and so let the others go on with one that has failed, or that nothing has tried. Old may be nil.
func (o Operator) checkNoneLeftWaiting(old *fleet.Secret, holders []fleet.Holder) error {
	if old == nil {
		return nil
	}
	waiting := o.Fleet.WaitingWith(old)
	for _, pool := range waiting {
		if !o.Scope.Has(pool) {
			return o.Scope.Refuse("a pool that comes after %s waits for it to prove the present value of %s", old.Holder, old.Name)
		}
		if !slices.Contains(holders, fleet.Holder{Pool: pool}) {
			return status.Errorf(codes.FailedPrecondition,
				"pool %s would go on with the value of %s that %s has not proved; set both with %s, or set the one of pool %[1]s first",
				pool, old.Name, old.Holder, old.Command(waiting...))
		}
	}
	return nil
}

// FindSecret returns the holders if each has a secret, or if none is given, all in the scope that have it. A pool that was deleted keeps
// its secrets, since an undo may bring it back.
func FindSecret(f *fleet.Fleet, scope access.Scope, name string, holders []fleet.Holder) ([]fleet.Holder, error) {
	for _, h := range holders {
		if !scope.Has(f.PoolOfHolder(h)) {
			return nil, scope.Refuse("%.300s is not yours", h)
		}
		if f.Secrets[h][name] == nil {
			return nil, status.Errorf(codes.NotFound, "%.300s has no secret %.300q; `lockstep secret list` says who has", h, name)
		}
	}
	if len(holders) > 0 {
		return holders, nil
	}
	for h, held := range f.Secrets {
		if held[name] != nil && scope.Has(f.PoolOfHolder(h)) {
			holders = append(holders, h)
		}
	}
	if len(holders) == 0 {
		return nil, status.Errorf(codes.NotFound, "there is no secret %.300q; `lockstep secret list` lists them", name)
	}
	slices.SortFunc(holders, compareHolders)
	return holders, nil
}

// DeleteSecret takes a secret from the first of some holders, as many as one transaction holds, and returns what they had.
// It refuses unless all could do without. UsedBy has the names of the earlier rendered configs that use the secret.
func (o Operator) DeleteSecret(name string, holders []fleet.Holder, usedBy map[string]bool) (deleted []*fleet.Secret, err error) {
	if _, err := FindSecret(o.Fleet, o.Scope, name, holders); err != nil {
		return nil, err
	}
	if err := checkUnused(o.Fleet, name, holders, usedBy); err != nil {
		return nil, err
	}
	var words []string
	for _, h := range holders[:min(len(holders), deletesAtOnce)] {
		o.Tx.DeleteSecret(h, name)
		deleted, words = append(deleted, o.Fleet.Secrets[h][name]), append(words, h.String())
	}
	o.Tx.Audit(o.Name, fmt.Sprintf("delete secret %s of %s", name, strings.Join(words, ", ")), o.poolsOf(holders[:len(deleted)])...)
	return deleted, nil
}

// checkUnused refuses to leave a target without a secret that it names, or a node without one that it runs.
func checkUnused(f *fleet.Fleet, name string, holders []fleet.Holder, usedBy map[string]bool) error {
	goes := map[fleet.Holder]bool{}
	for _, h := range holders {
		goes[h] = true
	}
	stays := func(h fleet.Holder) bool { return f.Secrets[h][name] != nil && !goes[h] }
	for _, h := range holders {
		pool := f.PoolOfHolder(h)
		if uses := fleet.UsesOf(f.Head.Pools[pool], name); len(uses) > 0 && !stays(fleet.Holder{Pool: pool}) {
			return status.Errorf(codes.FailedPrecondition,
				"the secret %s of %s is in use: config %s puts it in %s; take it out of the configs of pool %s first",
				name, h, uses[0].GetConfig(), uses[0].GetPath(), pool)
		}
	}
	behind := map[string]bool{}
	for _, n := range f.Nodes {
		for _, config := range f.EarlierWithSecrets(n) {
			own, pool := fleet.Holder{Node: n.GetName()}, fleet.Holder{Pool: fleet.PoolInName(config)}
			if usedBy[config] && (goes[own] || goes[pool]) && !stays(own) && !stays(pool) {
				behind[n.GetName()] = true
			}
		}
	}
	if len(behind) > 0 {
		return status.Errorf(codes.FailedPrecondition,
			"the secret %s is in use by an earlier config on %s (%s); let the rollout finish, or `lockstep node delete` a machine that is gone",
			name, text.Count(len(behind), "node"), text.Some(slices.Sorted(maps.Keys(behind)), 5, ", "))
	}
	return nil
}
