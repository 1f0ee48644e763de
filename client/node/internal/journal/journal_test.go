package journal

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWhatALaterReleaseWroteIsCarriedAlong(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "journal.json")
	must(t, os.WriteFile(path, []byte(`{"format": 1, "later": [1], "attempt": {"id": "a", "step": "drain", "drained": true, "cordon": "ours"}}`), 0o600))
	j, err := Open(dir)
	must(t, err)
	has := func(want map[string]bool) {
		t.Helper()
		data, err := os.ReadFile(path)
		must(t, err)
		for part, present := range want {
			if strings.Contains(string(data), part) != present {
				t.Errorf("%s present should be %t in %s", part, present, data)
			}
		}
	}
	must(t, j.Update(func(s *State) { s.Attempt.Step, s.Attempt.Drained = "stage", false }))
	has(map[string]bool{`"later"`: true, `"cordon": "ours"`: true, `"stage"`: true, `"drained"`: false})
	must(t, j.Update(func(s *State) { s.Attempt = Attempt{ID: "b"} }))
	has(map[string]bool{`"later"`: true, `"cordon"`: false})

	type ledger struct{ Paths []string }
	digest, err := PutJSON(j.Blobs, &struct{ Paths, Later []string }{})
	must(t, err)
	if _, err := ReadJSON[ledger](t.Context(), j.Blobs, digest, true); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("reading a later release's ledger: %v", err)
	}
}

func TestAFailedWriteLeavesTheStateAsItWas(t *testing.T) {
	j, err := Open(t.TempDir())
	must(t, err)
	must(t, j.Update(func(s *State) { s.Outbox = []Ack{{Attempt: "a"}} }))
	j.Save = func([]byte) error { return errors.New("no space") }
	err = j.Update(func(s *State) { s.Outbox[0].Attempt = "b" })
	if s, _ := j.Read(); err == nil || s.Outbox[0].Attempt != "a" {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestLosingTheJournalLosesNoOriginal(t *testing.T) {
	dir := t.TempDir()
	j, err := Open(dir)
	must(t, err)
	digest, err := j.Blobs.Put(func(w io.Writer) error { _, err := io.WriteString(w, "original"); return err })
	must(t, err)
	j, err = Open(dir)
	if must(t, err); !j.Blobs.Has(t.Context(), digest) {
		t.Fatal("a restart lost a blob")
	}
	must(t, os.Remove(filepath.Join(dir, "journal.json")))
	j, err = Open(dir)
	must(t, err)
	must(t, j.Blobs.Keep(nil))
	if kept, _ := filepath.Glob(filepath.Join(dir, "blobs.orphaned-*", digest)); len(kept) != 1 {
		t.Error("the original is gone")
	}
}
