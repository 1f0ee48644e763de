package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestASealKeyAsPeopleSaveIt(t *testing.T) {
	load := func(saved string) (*sealer, error) {
		path := filepath.Join(t.TempDir(), "seal.key")
		must(t, os.WriteFile(path, []byte(saved), 0o600))
		return loadSealer(path)
	}
	plain, err := load(strings.Repeat("ab", keySize))
	must(t, err)
	wide := strings.Repeat("a\x00b\x00", keySize) + "\r\x00\n\x00"
	fromPowerShell, err := load("\xff\xfe" + wide)
	must(t, err)
	if fromPowerShell.check() != plain.check() {
		t.Error("the key in UTF-16 is another key")
	}
	if _, err := load(wide); err == nil || !strings.Contains(err.Error(), "UTF-16 with no byte order mark") {
		t.Errorf("got %v, want the cause", err)
	}
}
