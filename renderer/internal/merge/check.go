package merge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/machineconfig"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Check reports the entries of a merged spec that are sound alone and cannot stand together.
func (s Sources) Check(merged machineconfig.Spec, report *manifest.Report) {
	c := checker{Sources: s, report: report}
	c.paths(merged)
	c.arguments(merged)
	c.firstBoot(merged.Ignition)
	c.generated()
	c.exclusiveKeys(merged)
	c.values(merged)
	if merged.KernelType != "" && slices.Contains(merged.Extensions, "kernel-devel") {
		c.clash(ignition.Entry{Kind: ignition.Extension, Name: "kernel-devel"}, "is for the default kernel, not for",
			ignition.Entry{Kind: ignition.KernelType, Name: merged.KernelType}, "remove one of them")
	}
}

type checker struct {
	Sources
	report *manifest.Report
}

func (c checker) paths(spec machineconfig.Spec) {
	claims := map[string]ignition.Entry{}
	for p, entry := range spec.Paths() {
		if other, taken := claims[p]; taken {
			relation := "is written to the same path as"
			if other.Kind == ignition.Absent {
				relation = "cannot be at"
			}
			c.clash(entry, relation, other, "keep one of them")
			continue
		}
		claims[p] = entry
	}
	for p, entry := range spec.Paths() {
		for above := range text.Ancestors(p) {
			if other, taken := claims[above]; other.Kind == ignition.Absent {
				c.clash(entry, "lies below", other, "nothing can be there, so remove one of them")
				break
			} else if taken && other.Kind != ignition.Directory {
				c.clash(entry, "lies below", other, "only a directory can hold it, so move one of them")
				break
			}
		}
	}
	for _, link := range spec.Ignition.Storage.Links {
		if target, hard := ignition.HardTarget(link); hard && (claims[target].Kind == ignition.Directory || claims[target].Kind == ignition.Absent) {
			c.clash(ignition.Entry{Kind: ignition.Link, Name: link.Path}, "is a hard link to", claims[target], "make it a symbolic link")
		}
	}
}

// values tells a viewer nothing, since the size of a merge would give that of stored values away.
func (c checker) values(merged machineconfig.Spec) {
	excess := merged.Extras.Excess()
	if excess == "" || slices.ContainsFunc(c.configs, func(config *machineconfig.Config) bool { return config.Blinded }) {
		return
	}
	var at manifest.Position
	var names []string
	for _, config := range c.configs {
		if set := config.Spec.Extras; len(set.Values)+len(set.NodeValues) > 0 {
			at.File, names = cmp.Or(config.File, at.File), append(names, config.Name)
		}
	}
	c.report.Errorf(at, "in %s, %s", listConfigs(names), excess)
}

// exclusiveKeys warns of a user whose keys all go, with none in their place.
func (c checker) exclusiveKeys(merged machineconfig.Spec) {
	exclusive := map[string]bool{}
	for _, user := range merged.Extras.Users {
		exclusive[user.Name] = user.SSHKeysExclusive
	}
	for _, user := range merged.Ignition.Passwd.Users {
		if exclusive[user.Name] && len(user.SSHAuthorizedKeys) == 0 && (user.ShouldExist == nil || *user.ShouldExist) {
			entry := ignition.Entry{Kind: ignition.User, Name: user.Name}
			c.report.Warnf(c.position(entry), "%s has ssh_keys_exclusive and no config gives it a key, so it loses every key; "+
				"add one to ssh_authorized_keys, unless that is what you want", c.describe(entry))
		}
	}
}

func (c checker) arguments(merged machineconfig.Spec) {
	wanted := map[string]bool{}
	for _, word := range merged.KernelArguments {
		wanted[word] = true
	}
	for _, word := range merged.Ignition.KernelArguments.ShouldExist {
		wanted[string(word)] = true
	}
	for _, word := range merged.Ignition.KernelArguments.ShouldNotExist {
		if entry := (ignition.Entry{Kind: ignition.KernelArgument, Name: string(word)}); wanted[entry.Name] {
			c.report.Errorf(c.position(entry), "%s is both wanted and listed among those that should not exist; remove one of the two", c.describe(entry))
		}
	}
}

// generated warns of KubeletConfigs and ContainerRuntimeConfigs for one pool that override each other, since users expect
// them to add up. To override what another pool's role brings is what a custom pool is for.
func (c checker) generated() {
	type slot struct{ role, path string }
	type claim struct {
		config *machineconfig.Config
		source string
	}
	winners := map[slot]claim{}
	for _, config := range slices.Backward(c.configs) {
		if !config.IsGenerated() {
			continue
		}
		for _, file := range config.Spec.Ignition.Storage.Files {
			winner, taken := winners[slot{config.Role, file.Path}]
			if !taken {
				winners[slot{config.Role, file.Path}] = claim{config, *file.Contents.Source}
			} else if winner.source != *file.Contents.Source {
				entry := ignition.Entry{Kind: ignition.File, Name: file.Path}
				c.report.Warnf(cmp.Or(winner.config.Positions[entry], config.Positions[entry]),
					"%s replaces all that %s writes to %s; put a pool's settings into one %s",
					winner.config.Name, config.Name, file.Path, config.Generated.Kind)
			}
		}
	}
}

// firstBoot runs Ignition's validation on the only entries whose fields depend on each other.
func (c checker) firstBoot(cfg types.Config) {
	part, some := ignition.FirstBoot(cfg)
	if !some {
		return
	}
	for _, finding := range ignition.Validate(part) {
		if !finding.Fatal {
			continue
		}
		if entry, ok := finding.FirstBootEntry(part); ok {
			c.report.Errorf(c.position(entry), "%s is not valid once merged: %s", c.describe(entry), finding.Message)
			continue
		}
		var names []string
		for _, config := range c.configs {
			if _, some := ignition.FirstBoot(config.Spec.Ignition); some {
				names = append(names, config.Name)
			}
		}
		c.report.Errorf(manifest.Position{}, "the first-boot settings of %s are not valid once merged: %s", listConfigs(names), finding.Message)
	}
}

// clash reports two entries at the one that the user can see: one that was just read, and of two such the later.
func (c checker) clash(entry ignition.Entry, relation string, other ignition.Entry, fix string) {
	at, otherAt := c.position(entry), c.position(other)
	if otherAt.Line > 0 && (at.Line == 0 || c.last(other) > c.last(entry)) {
		at = otherAt
	}
	c.report.Errorf(at, "%s %s %s; %s", c.describe(entry), relation, c.describe(other), fix)
}

// position is the entry's place in the last freshly read config that names it.
func (c checker) position(entry ignition.Entry) manifest.Position {
	for _, i := range slices.Backward(c.named[contested(entry)]) {
		if at, ok := c.configs[i].Positions[entry]; ok {
			return at
		}
	}
	return manifest.Position{}
}

func (c checker) describe(entry ignition.Entry) string {
	name := entry.Name
	if entry.Kind == ignition.KernelArgument { // A viewer's plan can merge stored configs.
		name = text.Argument(name)
	}
	return fmt.Sprintf("the %s %s (%s)", entry.Kind.Noun(), manifest.Quote(name), listConfigs(c.names(entry)))
}

// listConfigs names the last few configs, which are the ones that win.
func listConfigs(names []string) string {
	const most = 10
	switch {
	case len(names) == 1:
		return "config " + names[0]
	case len(names) > most:
		return fmt.Sprintf("configs %s and %d more", strings.Join(names[len(names)-most:], ", "), len(names)-most)
	}
	return "configs " + strings.Join(names, ", ")
}
