package image

import (
	"context"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
)

// stageArguments gives the first deployment these kernel arguments, or its own if they are nil. It leaves a staged one
// that has them alone, and otherwise stages one even if nothing differs.
func (r rpmOSTree) stageArguments(ctx context.Context, want []string, staged bool) error {
	out, err := tool.Run(ctx, "rpm-ostree", "kargs")
	if err != nil {
		return err
	}
	have := slices.DeleteFunc(host.SplitArguments(string(out)), func(a string) bool { return host.ArgumentKey(a) == "ostree" })
	if want == nil {
		want = have
	}
	if staged && slices.Equal(have, want) {
		return nil
	}
	keep := keptArguments(have, want)
	edit := func(remove []string) error {
		return r.stageStep(ctx, slices.Concat([]string{"kargs"}, flagEach("--delete=", remove), flagEach("--append=", want[keep:])))
	}
	err = edit(have[keep:])
	// An older ostree ends an argument at any space, and so knows a quoted one only by its pieces.
	if pieces := strings.Fields(strings.Join(have[keep:], " ")); err != nil && len(pieces) > len(have)-keep && edit(pieces) == nil {
		return nil
	}
	return err
}

// keptArguments says how many arguments at the start can stay. The rest are deleted and appended anew, which is the
// only way to order them.
func keptArguments(have, want []string) int {
	keep := 0
	// The last never stays, because rpm-ostree stages nothing if it is told to change nothing.
	for keep < min(len(have)-1, len(want)) && have[keep] == want[keep] {
		keep++
	}
	// --delete takes the first match, so no key may be on both sides.
	for i := keep - 1; i >= 0; i-- {
		if slices.ContainsFunc(have[keep:], func(a string) bool { return host.ArgumentKey(a) == host.ArgumentKey(have[i]) }) {
			keep = i
		}
	}
	return keep
}
