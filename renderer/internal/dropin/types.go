package dropin

import (
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// A fieldType reads a value as the type that its field has, however the user quoted it. It reports what does not fit.
type fieldType func(manifest.Value) setting

// fields is the schema of a table with fixed keys.
type fields map[string]fieldType

// blank stands for a zero that Go programs print for a field that was never set. Written to a drop-in, it would wipe out
// what the main file says.
const blank = literal("blank")

func str(v manifest.Value) setting {
	if s := manifest.Decode[*string](v); s != nil {
		return text(*s)
	}
	return nil
}

func boolean(v manifest.Value) setting {
	if b := manifest.Decode[*bool](v); b != nil {
		return literal(strconv.FormatBool(*b))
	}
	return nil
}

func between(least, most int64) fieldType {
	return func(v manifest.Value) setting {
		n := manifest.Decode[*int](v)
		if n == nil {
			return nil
		}
		if int64(*n) < least || int64(*n) > most {
			v.Errorf("the number is out of range; write one from %d to %d", least, most)
			return nil
		}
		return number(int64(*n))
	}
}

var (
	integer = between(math.MinInt32, math.MaxInt32)
	long    = between(math.MinInt64, math.MaxInt64)
)

func fraction(v manifest.Value) setting {
	s := manifest.Decode[string](v)
	if s == "" {
		return nil
	}
	f, err := strconv.ParseFloat(s, 64)
	if err != nil || !(f > 0 && f <= 1) {
		v.Errorf("this is not a factor; write a number above 0 and up to 1, such as 0.9")
		return nil
	}
	return literal(strconv.FormatFloat(f, 'f', -1, 64))
}

func duration(v manifest.Value) setting {
	s := manifest.Decode[string](v)
	if s == "" {
		return nil
	}
	switch d, err := time.ParseDuration(s); {
	case err != nil:
		v.Errorf("this is not a duration; write a number and a unit, such as 30s, 5m or 1h30m")
		return nil
	case d == 0:
		return blank
	}
	return text(s)
}

// durationOrNanoseconds is the type of logging.flushFrequency.
func durationOrNanoseconds(v manifest.Value) setting {
	if n, err := strconv.ParseInt(v.Text(), 10, 64); err == nil && n != 0 {
		return number(n)
	}
	return duration(v)
}

func endpoint(v manifest.Value) setting {
	if s := str(v); s != text("") {
		return s
	}
	return blank
}

// quantityShape keeps from the library the exponents that it would take minutes to expand.
var quantityShape = regexp.MustCompile(`^[+-]?(\d{1,20}(\.\d{0,20})?|\.\d{1,20})([A-Za-z]{0,2}|[eE][+-]?\d{1,2})$`)

const quantityRule = "write a number, with a unit if it needs one, such as 500m, 512Mi or 8G"

func parseQuantity(s string) (resource.Quantity, bool) {
	if !quantityShape.MatchString(s) {
		return resource.Quantity{}, false
	}
	q, err := resource.ParseQuantity(s)
	return q, err == nil
}

func quantity(v manifest.Value) setting {
	s := str(v)
	if _, ok := parseQuantity(v.Text()); s != nil && !ok {
		v.Warnf("this is not a quantity, so the kubelet may not start; %s", quantityRule)
	}
	return s
}

// oneOf only warns, since a newer kubelet may know more words.
func oneOf(words ...string) fieldType {
	return func(v manifest.Value) setting {
		s := str(v)
		if v.Text() != "" && !slices.Contains(words, v.Text()) {
			v.Warnf("the value is not known, so the kubelet may not start; %s", manifest.Suggest(v.Text(), words))
		}
		return s
	}
}

func listOf(item fieldType) fieldType {
	return func(v manifest.Value) setting {
		if manifest.Decode[[]manifest.Skipped](v); !v.IsList() {
			return nil
		}
		out := list{}
		for _, at := range v.Items() {
			if s := item(at); s != nil {
				out = append(out, s)
			}
		}
		return out
	}
}

// longestKey is well below the 1024 characters that YAML allows a key, also if each must be escaped.
const longestKey = 160

func mapOf(item fieldType) fieldType {
	return func(v manifest.Value) setting {
		if manifest.Decode[map[string]manifest.Skipped](v); !v.IsMapping() {
			return nil
		}
		out := table{}
		for key, at := range v.Fields() {
			if len(key) > longestKey {
				at.Errorf("the key is too long; keep it to %d bytes", longestKey)
			} else if s := item(at); s != nil {
				out[key] = s
			}
		}
		return out
	}
}

// read is the fieldType of a table with these keys. One that sets nothing is unset.
func (f fields) read(v manifest.Value) setting {
	manifest.Decode[map[string]manifest.Skipped](v)
	out, lines, known := table{}, map[string]int{}, slices.Collect(maps.Keys(f))
	for key, at := range v.Fields() {
		i := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(name, key) })
		if i < 0 {
			unknown(key, known, at)
			continue
		}
		name := known[i]
		if first, twice := lines[name]; twice {
			at.Errorf("the key is given twice, here and on line %d; keep one", first)
		} else if key != name {
			at.Warnf("the key is in the wrong case; write %q", name)
		}
		lines[name] = at.Position().Line
		if s := f[name](at); s != nil {
			out[name] = s
		}
	}
	if len(out) == 0 {
		return nil
	}
	return out
}

func unknown(key string, known []string, at manifest.Value) {
	const longestAdvice = 250
	advice := manifest.Suggest(key, known)
	if len(advice) > longestAdvice {
		advice = "if your kubelet has it, write it to a file of its own in " + kubeletDirectory + " from a MachineConfig"
	}
	at.Warnf("unknown key, ignored; %s", advice)
}

// dropBlanks removes the blanks and the tables that held nothing else, and returns the blanks' names.
func (t table) dropBlanks() []string {
	var dropped []string
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if inner, _ := t[key].(table); len(inner) > 0 {
			for _, name := range inner.dropBlanks() {
				dropped = append(dropped, key+"."+name)
			}
			if len(inner) == 0 {
				delete(t, key)
			}
		} else if t[key] == blank {
			dropped = append(dropped, key)
			delete(t, key)
		}
	}
	return dropped
}
