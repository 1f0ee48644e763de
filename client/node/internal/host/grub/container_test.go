//go:build realhost

package grub

import (
	"context"
	"os"
	"testing"
)

// TestContainedStep takes the step that $STEP names on the machine's own /boot. Its caller in test/realhost looks at the result.
func TestContainedStep(t *testing.T) {
	if os.Getenv("LOCKSTEP_IN_CONTAINER") == "" {
		t.Fatal("this test changes /boot; test/realhost/run runs it in a container")
	}
	l := New("/")
	step := map[string]func(context.Context) error{
		"hold":    Fallback(l).Hold,
		"release": Fallback(l).Release,
		"try":     func(ctx context.Context) error { return l.Try(ctx, change("ro", "ro new", "new", "")) },
		"keep":    func(ctx context.Context) error { return l.Keep(ctx, change("ro", "ro new", "new", "")) },
		"revert":  func(ctx context.Context) error { return l.Revert(ctx, change("ro new", "ro", "", "")) },
	}[os.Getenv("STEP")]
	if err := step(t.Context()); err != nil {
		t.Fatal(err)
	}
}
