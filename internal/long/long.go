// Package long keeps slow tests out of a plain "go test ./...". They run with LOCKSTEP_LONG=1, as they do in CI.
package long

import (
	"os"
	"testing"
)

// Test skips a slow test unless that variable is set.
func Test(t *testing.T) {
	t.Helper()
	if os.Getenv("LOCKSTEP_LONG") != "1" {
		t.Skip("slow; LOCKSTEP_LONG=1 runs it")
	}
}
