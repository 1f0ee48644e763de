package rig

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lockstep-fleet/lockstep/client"
)

// Patience is how long a test waits for a condition. It is reached only when something is wrong. Set it only in TestMain.
var Patience = 2 * time.Minute

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal ends the test unless two values are equal.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !cmp.Equal(got, want) {
		t.Fatalf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}

// Contains ends the test unless a text has all of some parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Steadily checks that something does not happen, which takes time to see. A slow machine can only make it pass.
func Steadily(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(1500 * time.Millisecond); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if !holds() {
			t.Fatalf("it stopped being so that %s", what)
		}
	}
}

// Absent is what Read returns for a file that it cannot read.
const Absent = "(absent)"

// Read returns a file's contents, or Absent.
func Read(path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		return Absent
	}
	return string(data)
}

// Write makes a file and its folders.
func Write(t testing.TB, path, text string, mode os.FileMode) {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(path, []byte(text), mode))
	Must(t, os.Chmod(path, mode))
}

// IsRefusal ends the test unless the server refused a call.
func IsRefusal(t testing.TB, what string, err error) {
	t.Helper()
	if !errors.Is(err, client.ErrRefused) {
		t.Fatalf("%s: got %v, want a refusal", what, err)
	}
}
