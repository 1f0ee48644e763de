package sandbox

import (
	"encoding/json"
	"os"
	"path/filepath"
	"sync"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// owners plays chown for a process that is not root. All really belongs to that process's user, who is taken for root.
type owners struct {
	file   string
	mu     sync.Mutex
	byPath map[string]host.Owner // those that are not root
}

func loadOwners(file string) (*owners, error) {
	o := &owners{file: file, byPath: map[string]host.Owner{}}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return nil, err
	}
	return o, disk.ReadJSON(file, &o.byPath)
}

func (o *owners) Assign(path string, owner host.Owner) (host.Owner, error) {
	self := host.Owner{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byPath[path] == owner {
		return self, nil
	}
	if o.byPath[path] = owner; owner == (host.Owner{}) {
		delete(o.byPath, path)
	}
	data, err := json.MarshalIndent(o.byPath, "", "  ")
	if err != nil {
		return self, err
	}
	return self, disk.Write(o.file, data, 0o644)
}

func (o *owners) Apparent(path string, _ host.Owner) host.Owner {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.byPath[path]
}
