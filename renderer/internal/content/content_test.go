package content

import (
	"errors"
	"testing"
)

func TestFilesShareTheLimitOfAnInput(t *testing.T) {
	var s Store
	for range 4 {
		if err := s.Charge(MaxFile); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := s.Decode("data:,a", false); !errors.Is(err, errTotal) {
		t.Errorf("got %v, want %v", err, errTotal)
	}
}
