package command

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// factPrefix marks the key of a fact in a selector. No label's key has a colon.
const factPrefix = "fact:"

var (
	// A comma ends a term, except within parentheses.
	selectorTerm = regexp.MustCompile(`^(?:[^,(]|\([^)]*\))*`)
	termParts    = regexp.MustCompile(`^(!?)\s*([^\s!=<>(),]+)(?:\s*(==|=|!=|<|>)\s*([^\s!=<>(),]*)|\s+(in|notin)\s*\(([^!=<>()]*)\))?$`)
)

// selector is a flag that chooses nodes by their labels and facts, in Kubernetes' syntax. Kubernetes' own parser refuses
// values that facts have, such as an IPv6 address or a kernel's release with a "+".
type selector struct {
	text  string
	terms []requirement
}

// requirement is one term of a selector.
type requirement struct {
	key string
	// holds is given the node's value for the key, and whether it has one.
	holds func(value string, has bool) bool
}

func (*selector) Type() string     { return "SELECTOR" }
func (s *selector) String() string { return s.text }

// Set adds terms, so that a repeated flag narrows the choice.
func (s *selector) Set(text string) error {
	for rest, more := text, true; more; {
		term := selectorTerm.FindString(rest)
		if rest, more = strings.CutPrefix(rest[len(term):], ","); !more && rest != "" {
			return errors.New("a parenthesis is not closed")
		}
		parsed, err := parseRequirement(strings.TrimSpace(term))
		if err != nil {
			return err
		}
		s.terms = append(s.terms, parsed)
	}
	s.text = strings.TrimPrefix(s.text+","+text, ",")
	return nil
}

func parseRequirement(term string) (requirement, error) {
	parts := termParts.FindStringSubmatch(term)
	if parts == nil || parts[1] != "" && parts[3]+parts[5] != "" {
		return requirement{}, fmt.Errorf("%q is not a term; write KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY notin (A,B), KEY>N, KEY<N, KEY or !KEY", term)
	}
	r, operator := requirement{key: parts[2]}, parts[1]+parts[3]+parts[5]
	if len(validation.IsQualifiedName(strings.TrimPrefix(r.key, factPrefix))) > 0 {
		return r, fmt.Errorf("%q is not the key of a label, or %s and the key of a fact", r.key, factPrefix)
	}
	values := strings.Split(parts[4]+parts[6], ",")
	for i := range values {
		values[i] = strings.TrimSpace(values[i])
	}
	switch operator {
	case "", "!":
		r.holds = func(_ string, has bool) bool { return has == (operator == "") }
	case "=", "==", "in":
		r.holds = func(value string, has bool) bool { return has && slices.Contains(values, value) }
	case "!=", "notin":
		r.holds = func(value string, has bool) bool { return !has || !slices.Contains(values, value) }
	default:
		bound, err := strconv.ParseInt(values[0], 10, 64)
		if err != nil {
			return r, fmt.Errorf("%q needs a whole number after %s", term, operator)
		}
		r.holds = func(value string, _ bool) bool {
			n, err := strconv.ParseInt(value, 10, 64)
			return err == nil && (operator == ">" && n > bound || operator == "<" && n < bound)
		}
	}
	return r, nil
}

// rejects says whether a node fails a term. A bare key is that of the node's label, or of its fact if it has no such label.
func (s *selector) rejects(n *pb.Node) bool {
	return slices.ContainsFunc(s.terms, func(r requirement) bool {
		value, has := n.GetLabels()[r.key]
		if !has {
			value, has = n.GetFacts()[strings.TrimPrefix(r.key, factPrefix)]
		}
		return !r.holds(value, has)
	})
}

// narrow takes the nodes that it rejects out of a watch's response. Those that were known are then removed ones.
func (s *selector) narrow(r *pb.WatchNodesResponse, known map[string]bool) {
	for _, n := range r.GetNodes() {
		if s.rejects(n) {
			r.Removed = append(r.Removed, n.GetName())
		}
	}
	r.Nodes = slices.DeleteFunc(r.GetNodes(), s.rejects)
	r.Removed = slices.DeleteFunc(r.GetRemoved(), func(name string) bool { return !known[name] })
}
