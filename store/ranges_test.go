package store

import (
	"fmt"
	"testing"
)

func TestRangesAreReadAlsoFromAFullStore(t *testing.T) {
	t.Parallel()
	s := openWith(t, newConfig(t, smallQuota))
	for _, key := range []string{"a/1", "a/2", "a/3", "b/1"} {
		put(t, s, key, "value of "+key)
	}
	check := func() {
		t.Helper()
		found, err := s.Read(t.Context(), Range{From: "a/2", To: "b/1"}, Range{From: "x", To: "y"}, Range{From: "a/", To: "c", Limit: 1})
		must(t, err)
		values := make([][]string, len(found))
		for i, items := range found {
			for _, item := range items {
				values[i] = append(values[i], item.Key+": "+string(item.Value))
			}
		}
		if got, want := fmt.Sprint(values), "[[a/2: value of a/2 a/3: value of a/3] [] [a/1: value of a/1]]"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	check()
	fill(t, s)
	check()
}
