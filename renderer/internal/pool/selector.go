package pool

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

type selector struct {
	MatchLabels      map[string]string `json:"matchLabels"`
	MatchExpressions []expression      `json:"matchExpressions"`
}

type expression struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values"`
}

var operators = map[string]selection.Operator{
	"In":           selection.In,
	"NotIn":        selection.NotIn,
	"Exists":       selection.Exists,
	"DoesNotExist": selection.DoesNotExist,
}

// ReadSelector returns, in Kubernetes' syntax, the selector with which an object chooses its pools.
func ReadSelector(v manifest.Value) string {
	return manifest.Decode[selector](v).spell(v, "the object is for no pool")
}

// SelectorJSON spells what ReadSelector returned as it is written in a document.
func SelectorJSON(text string) ([]byte, error) {
	terms, err := labels.ParseToRequirements(text)
	if err != nil {
		return nil, fmt.Errorf("the stored pool selector: %w", err)
	}
	s := selector{MatchLabels: map[string]string{}}
	for _, term := range terms {
		values := term.Values().List()
		if term.Operator() == selection.Equals {
			s.MatchLabels[term.Key()] = values[0]
		}
		for name, operator := range operators {
			if term.Operator() == operator {
				s.MatchExpressions = append(s.MatchExpressions, expression{term.Key(), name, values})
			}
		}
	}
	return canonical.JSON(s), nil
}

// format is spell for a pool's own selectors.
func (s selector) format(v manifest.Value, selected string) string {
	return s.spell(v, "the pool has no "+selected)
}

// spell writes a selector in Kubernetes' syntax, the same whatever the order of its parts.
func (s selector) spell(v manifest.Value, ifEmpty string) string {
	if len(s.MatchLabels)+len(s.MatchExpressions) == 0 {
		v.Warnf("the selector is empty, so %s; write matchLabels or matchExpressions", ifEmpty)
		return ""
	}
	var terms []string
	add := func(at manifest.Value, key string, operator selection.Operator, values ...string) {
		if !manifest.CheckLabel(at, key, values...) {
			return
		}
		requirement, err := labels.NewRequirement(key, operator, slices.Compact(slices.Sorted(slices.Values(values))))
		if err != nil {
			at.Errorf("the values do not fit the operator; In and NotIn need some, and Exists and DoesNotExist take none")
			return
		}
		if _, err := labels.Parse(requirement.String()); err != nil {
			at.Errorf("Kubernetes' selector syntax cannot spell this term; use another label")
		}
		terms = append(terms, requirement.String())
	}
	for key, at := range v.Get("matchLabels").Fields() {
		add(at, key, selection.Equals, s.MatchLabels[key])
	}
	for i, expression := range s.MatchExpressions {
		at := v.Get("matchExpressions").Index(i)
		if operator, ok := operators[expression.Operator]; ok {
			add(at, expression.Key, operator, expression.Values...)
		} else {
			at.Get("operator").Errorf("%s is not an operator; write In, NotIn, Exists or DoesNotExist", manifest.Quote(expression.Operator))
		}
	}
	slices.Sort(terms)
	return strings.Join(slices.Compact(terms), ",")
}
