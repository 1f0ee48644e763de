package fleet

import (
	"maps"
	"slices"
	"strings"
)

// PackedFacts are a node's facts as lines of "key=value", ordered by key. A map for each node would take several times
// the memory.
type PackedFacts string

// PackFacts packs facts that have no newline, and no "=" in a key.
func PackFacts(facts map[string]string) PackedFacts {
	var lines strings.Builder
	for _, key := range slices.Sorted(maps.Keys(facts)) {
		lines.WriteString(key + "=" + facts[key] + "\n")
	}
	return PackedFacts(lines.String())
}

// PackedFacts returns what a node last said of its machine.
func (f *Fleet) PackedFacts(n *Node) PackedFacts { return f.facts[n.GetName()] }

// Facts returns what a node last said of its machine, in a map that is the caller's own, or nil if it has said nothing.
// Facts are the node's own word, so nothing may be granted by them.
func (f *Fleet) Facts(n *Node) map[string]string {
	packed := string(f.PackedFacts(n))
	if packed == "" {
		return nil
	}
	facts := make(map[string]string, strings.Count(packed, "\n"))
	for line := range strings.Lines(packed) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		facts[key] = value
	}
	return facts
}

// SetFacts takes in a node's facts. Only the mirror calls it.
func (f *Fleet) SetFacts(node string, facts PackedFacts) { put(f.facts, node, facts, facts == "") }
