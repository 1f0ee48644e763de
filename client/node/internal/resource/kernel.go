package resource

import (
	"context"
	"fmt"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Kernel is what Lockstep has done to the kernel's command line.
type Kernel struct {
	// Added are the arguments that the config names.
	Added []string `json:"added,omitempty"`
	// Displaced are the machine's own arguments that the config took over or removed.
	Displaced []string `json:"displaced,omitempty"`
	// Order is the machine's own line from before that, so that each comes back in its place. Of two consoles, the last counts.
	Order []string `json:"order,omitempty"`
}

// KernelChange is the whole command line, and what Lockstep has done to it.
type KernelChange struct {
	Swap[[]string]
	Own Swap[Kernel] `json:"own"`
}

func (p *planner) planKernel(ctx context.Context) error {
	want, absent := slices.Clone(p.want.Spec.GetKernelArguments()), slices.Clone(p.want.Spec.GetAbsentKernelArguments())
	if len(want)+len(absent)+len(p.old.Kernel.Added)+len(p.old.Kernel.Displaced) == 0 {
		return nil
	}
	booted, err := p.Boot.Arguments(ctx)
	if err != nil {
		return fmt.Errorf("reading the kernel's arguments: %w", err)
	}
	for _, list := range [][]string{want, absent} {
		for i := range list {
			if list[i], err = p.Loader.Spell(list[i]); err != nil {
				return err
			}
		}
	}
	var next []string
	if next, p.Ledger.Kernel = p.old.Kernel.next(booted, want, absent); !slices.Equal(next, booted) {
		p.Kernel = &KernelChange{Swap[[]string]{booted, next}, Swap[Kernel]{p.old.Kernel, p.Ledger.Kernel}}
	}
	return nil
}

// next returns the command line with the wanted arguments at its end, in their order and with their repeats.
func (k Kernel) next(booted, want, absent []string) ([]string, Kernel) {
	own, after := without(booted, k.Added), Kernel{Added: want, Order: k.Order}
	if len(k.Displaced) == 0 {
		after.Order = slices.Clone(own)
	}
	for _, argument := range k.Displaced {
		sameKey := func(other string) bool { return host.ArgumentKey(other) == host.ArgumentKey(argument) }
		switch {
		case slices.ContainsFunc(want, sameKey) || slices.Contains(absent, argument):
			after.Displaced = append(after.Displaced, argument)
		case !slices.Contains(without(booted, k.Added), argument):
			own = slices.Insert(own, k.placeOf(argument, own), argument)
		}
	}
	own = slices.DeleteFunc(own, func(argument string) bool {
		if slices.Contains(absent, argument) && !slices.Contains(k.Displaced, argument) {
			after.Displaced = append(after.Displaced, argument)
		}
		return slices.Contains(absent, argument)
	})
	// Where the machine already has all that is newly wanted, the config takes those over. A new value then replaces
	// the old one, and is not set beside it.
	if fresh := without(want, k.Added); inOrder(booted, want) && inOrder(own, fresh) {
		own, after.Displaced = without(own, fresh), append(after.Displaced, fresh...)
	}
	if len(after.Displaced) == 0 {
		after.Order = nil
	}
	next := append(own, want...) //nolint:gocritic // own is not used again.
	if inOrder(booted, want) && slices.Equal(slices.Sorted(slices.Values(next)), slices.Sorted(slices.Values(booted))) {
		return booted, after
	}
	return next, after
}

// placeOf returns where a displaced argument belongs among the machine's others.
func (k Kernel) placeOf(argument string, own []string) int {
	was := slices.Index(k.Order, argument)
	at := slices.IndexFunc(own, func(other string) bool { return slices.Index(k.Order, other) > was })
	if was < 0 || at < 0 {
		return len(own)
	}
	return at
}

// without removes the last occurrence of each of some arguments. One that is already gone counts as removed.
func without(arguments, some []string) []string {
	rest := slices.Clone(arguments)
	for _, argument := range some {
		for i, candidate := range slices.Backward(rest) {
			if candidate == argument {
				rest = slices.Delete(rest, i, i+1)
				break
			}
		}
	}
	return rest
}

// inOrder says whether some is a subsequence of arguments.
func inOrder(arguments, some []string) bool {
	for _, argument := range arguments {
		if len(some) > 0 && some[0] == argument {
			some = some[1:]
		}
	}
	return len(some) == 0
}

func (k KernelChange) summary() (out []*pb.NodeChange) {
	const subject = pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_ARGUMENT
	list := func(effect pb.NodeChangeEffect, arguments, configs []string) {
		for _, argument := range arguments {
			if argument != host.ArgumentKey(argument) && !slices.Contains(configs, argument) {
				argument = host.ArgumentKey(argument) + "=…" // The machine's own can hold secrets.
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
