// Package long keeps slow tests out of a plain "go test ./...", and those that the machine cannot run. CI runs them all.
package long

import (
	"os"
	"testing"
)

// Test skips a slow test unless LOCKSTEP_LONG=1 is set.
func Test(t *testing.T) {
	t.Helper()
	if os.Getenv("LOCKSTEP_LONG") != "1" {
		t.Skip("slow; LOCKSTEP_LONG=1 runs it")
	}
}

// Lacks skips a test for want of something on this machine. With LOCKSTEP_NO_SKIP=1 the test fails instead.
func Lacks(t *testing.T, why string) {
	t.Helper()
	if os.Getenv("LOCKSTEP_NO_SKIP") == "1" {
		t.Fatal(why)
	}
	t.Skip(why)
}
