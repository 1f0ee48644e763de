package fleet

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Selector parses one of a pool's selectors. Unlike in Kubernetes, and as in MCO, an empty one selects nothing.
func Selector(s string) (labels.Selector, error) {
	if s == "" {
		return labels.Nothing(), nil
	}
	return labels.Parse(s)
}

// placer files each pool under one label that its nodes must have, so that a node is held against few of a fleet's many pools.
type placer map[requiredLabel][]candidate

// requiredLabel is a key with one value, or with any. The zero value is for pools that require no label.
type requiredLabel struct {
	key, value string
	anyValue   bool
}

type candidate struct {
	pool     *record.Pool
	selector labels.Selector
}

// add files a pool under the required label that has the fewest pools so far, since many selectors share one, such as a region.
func (p placer) add(pool *record.Pool, selector labels.Selector) {
	best := []requiredLabel{{}}
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		under := requiredBy(r)
		if under != nil && !pool.GetTakesControlPlane() && (best[0] == requiredLabel{} || len(p[under[0]]) < len(p[best[0]])) {
			best = under
		}
	}
	for _, label := range best {
		p[label] = append(p[label], candidate{pool, selector})
	}
}

// requiredBy returns labels of which a node must have one, or nil.
func requiredBy(r labels.Requirement) (oneOf []requiredLabel) {
	switch r.Operator() {
	case selection.Exists:
		return []requiredLabel{{key: r.Key(), anyValue: true}}
	case selection.In, selection.Equals, selection.DoubleEquals:
		for _, value := range r.Values().List() {
			oneOf = append(oneOf, requiredLabel{key: r.Key(), value: value})
		}
	default:
	}
	return oneOf
}

// matching returns the pools that select a node's labels, by name.
func (p placer) matching(nodeLabels map[string]string) (pools []string) {
	look := func(label requiredLabel) {
		for _, c := range p[label] {
			if selects(c.pool, c.selector, nodeLabels) {
				pools = append(pools, c.pool.GetSpec().GetName())
			}
		}
	}
	look(requiredLabel{})
	for key, value := range nodeLabels {
		look(requiredLabel{key: key, value: value})
		look(requiredLabel{key: key, anyValue: true})
	}
	slices.Sort(pools)
	return slices.Compact(pools)
}

// PoolOf returns the pool for a node's labels, or else what becomes of the node, why, and what to do.
func (h *Head) PoolOf(nodeLabels map[string]string) (pool, unplaced string) {
	pool, why := h.Place(nodeLabels)
	if pool == "" {
		unplaced = "left as it is: " + why + "; change its labels with `lockstep node label`"
	}
	return pool, unplaced
}

// Place returns the pool for a node's labels, or else why there is none. Master beats a custom pool, which beats worker.
func (h *Head) Place(nodeLabels map[string]string) (pool, why string) {
	var custom []string
	var master, worker bool
	for _, name := range h.placer.matching(nodeLabels) {
		switch name {
		case Master:
			master = true
		case Worker:
			worker = true
		default:
			custom = append(custom, name)
		}
	}
	switch {
	case len(custom) > 1:
		return "", "it matches the pools " + text.Some(custom, 5, " and ") + ", but may match only one custom pool"
	case master:
		return Master, ""
	case len(custom) == 1:
		return custom[0], ""
	case worker:
		return Worker, ""
	}
	return "", "no pool selects it"
}
