package manifest

import (
	"errors"
	"strings"
	"testing"
)

func TestJSONIsCountedAsItIsParsed(t *testing.T) {
	for _, text := range []string{`[1, 2]`, `{"a": [ ], "b": {}, "c": [[null], {"d": 1}]}`, `["a,[{", "\",,", "\\", 1]`} {
		var p Parser
		if _, failure := p.parseJSON([]byte(text), 1); failure != nil {
			t.Fatal(failure.err)
		}
		if excessJSON([]byte(text), p.values) >= 0 || excessJSON([]byte(text), p.values-1) < 0 {
			t.Errorf("%s is not counted as %d values", text, p.values)
		}
	}
}

func TestTooManyJSONValuesAreRefusedUnbuilt(t *testing.T) {
	text := []byte("[\n" + strings.Repeat("1,", maxValues) + "1]")
	allocations := testing.AllocsPerRun(1, func() {
		if _, failure := new(Parser).parse(text, 1); failure == nil || !errors.Is(failure.err, errValues) || failure.line != 2 {
			t.Errorf("got %v", failure)
		}
	})
	if allocations > 100 {
		t.Errorf("the refusal takes %v allocations", allocations)
	}
}
