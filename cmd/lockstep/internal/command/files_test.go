package command

import (
	"testing"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/input"
	"github.com/lockstep-fleet/lockstep/renderer"
)

func TestALimitOnTheInputIsToldOnce(t *testing.T) {
	full := input.ErrTooLarge.Error()
	got := once(renderer.Diagnostics{warning("a: " + full), warning("other"), warning("b: " + full)}, input.ErrTooLarge).String()
	if want := "warning: a: " + full + "\nwarning: other"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
