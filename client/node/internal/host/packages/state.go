package packages

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// stage is how far one package of a transaction has come.
type stage string

const (
	// untouched is a package whose change has not begun, or has been rolled back.
	untouched stage = ""
	changing  stage = "changing"
	changed   stage = "changed"
	undoing   stage = "undoing"
)

func (s stage) open() bool { return s == changing || s == undoing }

// state is what is kept of one transaction. It goes by package, since a rollback may take only some of them.
type state struct {
	dir    string
	secret []string
	Stages map[string]stage        `json:"stages"`
	Saved  map[string]driver.Saved `json:"saved"`
	// Before and Left have the configuration files as the change found them and as it left them, and Wanted has them as the
	// rollback is to leave them. A change that was killed has no Left.
	Before map[string]file `json:"before"`
	Left   map[string]file `json:"left"`
	Wanted map[string]file `json:"wanted"`
}

func (m *manager) load(t host.Transaction) (*state, error) {
	s := &state{
		dir: m.store.Saved(t.Saved), secret: t.Secret, Stages: map[string]stage{}, Saved: map[string]driver.Saved{},
		Before: map[string]file{}, Left: map[string]file{}, Wanted: map[string]file{},
	}
	data, err := disk.ReadRewritten(s.path("state.json"))
	if errors.Is(err, os.ErrNotExist) || err == nil && len(data) == 0 {
		return s, nil
	} else if err != nil {
		return nil, err
	}
	return s, json.Unmarshal(data, s)
}

func (s *state) path(name string) string { return filepath.Join(s.dir, name) }

func (s *state) save() error {
	data, err := json.Marshal(s)
	if err := errors.Join(err, os.MkdirAll(s.dir, 0o700)); err != nil {
		return err
	}
	above := filepath.Dir(s.dir)
	return errors.Join(disk.Rewrite(s.path("state.json"), data), disk.SyncDir(above), disk.SyncDir(filepath.Dir(above)))
}

// unfinishedFile names the packages of a pass. The job deletes it when it succeeds, so it tells of a script that failed or was
// cut short, of which rpm's database keeps no trace.
const unfinishedFile = "unfinished"

func (s *state) unfinished() ([]string, error) {
	names, err := disk.ReadText(s.path(unfinishedFile))
	return strings.Fields(names), err
}
