package image

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// lockFile makes ostree pass over the staged deployment at shutdown.
const lockFile = "run/ostree/staged-deployment-locked"

func lockStaged(root string) error {
	path := filepath.Join(root, lockFile)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0o644)
}

func unlockStaged(root string) error {
	if err := os.Remove(filepath.Join(root, lockFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
