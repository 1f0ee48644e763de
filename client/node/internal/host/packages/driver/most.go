package driver

import (
	"errors"
	"maps"
	"slices"
)

// Refusal says that a change may not be made, where other errors say that it could not be worked out.
type Refusal struct {
	Reason error
	// Unmet means that the package manager's own solver refused.
	Unmet bool
}

func (r Refusal) Error() string { return r.Reason.Error() }

// Take tries all of some items, and then leaves out those for which try returns a Refusal. The last call that succeeds has all that
// is taken. Any other error ends the search.
func Take[T any](items []T, group func(T) string, try func([]T) error) (failure error) {
	if len(items) == 0 {
		return nil
	}
	Most(items, group, func(some []T) bool {
		if failure != nil {
			return true
		}
		err := try(some)
		if _, refused := errors.AsType[Refusal](err); refused {
			return false
		}
		failure = err
		return true
	})
	return failure
}

// Most returns as many of some items as pass a test together. Those of one group are taken or left as one.
func Most[T any](items []T, group func(T) string, passes func([]T) bool) (taken []T) {
	if passes(items) {
		return items
	}
	groups := map[string][]T{}
	for _, item := range items {
		groups[group(item)] = append(groups[group(item)], item)
	}
	left := slices.Sorted(maps.Keys(groups))
	// take halves what fails, so a few bad groups among many cost few tests.
	var take func(keys []string) (refused []string)
	take = func(keys []string) []string {
		trial := slices.Clone(taken)
		for _, key := range keys {
			trial = append(trial, groups[key]...)
		}
		if len(trial) < len(items) && passes(trial) {
			taken = trial
			return nil
		}
		if len(keys) == 1 {
			return keys
		}
		return slices.Concat(take(keys[:len(keys)/2]), take(keys[len(keys)/2:]))
	}
	for before := -1; len(left) > 0 && len(left) != before; {
		before, left = len(left), take(left)
	}
	return taken
}
