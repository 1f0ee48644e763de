// Package sandbox is a stand-in for systemd, accounts, the boot loader and the OS, kept in plain files under a root.
//
// It starts no unit and boots nothing. It is for trying and testing, and proves nothing about a real host.
package sandbox

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

const (
	bootIDFile  = "/proc/sys/kernel/random/boot_id"
	cmdlineFile = "/proc/cmdline"
	fipsFile    = "/proc/sys/crypto/fips_enabled"
	imageFile   = "/run/os-image"
	failedFile  = "/run/failed-units"
	logFile     = "/var/log/sandbox.log"
	stateDir    = "/var/lib/sandbox"
)

type sandbox struct{ files *host.Files }

// Open returns the sandbox under a root, and gives the root whatever it lacks of a small machine.
// After a reboot, this is the machine coming up.
func Open(root string) (host.Host, error) {
	files := &host.Files{Root: root, Owners: host.RealOwners{}}
	if os.Geteuid() != 0 {
		owners, err := loadOwners(filepath.Join(root, stateDir, "owners.json"))
		if err != nil {
			return host.Host{}, err
		}
		files.Owners = owners
	}
	s := sandbox{files}
	b := boot{s}
	if err := errors.Join(s.furnish(), b.finishReboot()); err != nil {
		return host.Host{}, fmt.Errorf("setting up the sandbox: %w", err)
	}
	return host.Host{
		Files: files, Systemd: systemd{s}, Accounts: accounts{s}, Boot: b, Loader: images{b}, Guard: unguarded{},
		Relabel: func(context.Context, ...string) error { return nil }, LoaderName: "sandbox", OSName: "sandbox",
	}, nil
}

func (s sandbox) furnish() error {
	for _, dir := range []string{stateDir, disruption.UnitDir, path.Dir(logFile)} {
		if err := s.mkdirAll(dir); err != nil {
			return err
		}
	}
	for _, file := range []struct{ path, text string }{
		{bootIDFile, newBootID()}, {cmdlineFile, "root=LABEL=root rw\n"}, {imageFile, "sandbox\n"},
		{groupFile, "root:x:0:\nadm:x:4:\nwheel:x:10:\nsudo:x:16:\nsystemd-journal:x:190:\ncore:x:1000:\n"},
		{passwdFile, "root:x:0:0:root:/root:/bin/bash\ncore:x:1000:1000::/home/core:/bin/bash\n"},
	} {
		info, err := s.files.Stat(file.path)
		if err == nil && info.Kind == host.Absent {
			if file.path == passwdFile {
				err = accounts{s}.makeHome("/home/core", host.Owner{UID: 1000, GID: 1000})
			}
			err = errors.Join(err, s.write(file.path, file.text))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func newBootID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // It never fails.
	return fmt.Sprintf("%x-%x-%x-%x-%x\n", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

func (s sandbox) mkdirAll(dir string) error {
	if dir == "/" {
		return nil
	}
	if info, err := s.files.Stat(dir); err != nil || info.Kind != host.Absent {
		return err
	}
	if err := s.mkdirAll(path.Dir(dir)); err != nil {
		return err
	}
	return s.files.Mkdir(dir, host.Info{Mode: 0o755})
}

// read returns a file's text, which is empty if there is no such file.
func (s sandbox) read(p string) (string, error) {
	if info, err := s.files.Stat(p); err != nil || info.Kind != host.File {
		return "", err
	}
	file, err := s.files.Open(p)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(file)
	return string(data), err
}

// write replaces a file's text, and keeps its mode and owner.
func (s sandbox) write(p, text string) error {
	info, err := s.files.Stat(p)
	if info.Kind != host.File {
		if info = (host.Info{Mode: 0o644}); p == shadowFile || p == gshadowFile {
			info.Mode = 0o600
		}
	}
	if err := errors.Join(err, s.mkdirAll(path.Dir(p))); err != nil {
		return err
	}
	return s.writeAs(p, text, info)
}

func (s sandbox) writeAs(p, text string, info host.Info) error {
	s.files.Tidy(p)
	return s.files.Write(p, info, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}

// log appends one action to the sandbox's log.
func (s sandbox) log(action string) error {
	root, err := os.OpenRoot(s.files.Root)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	file, err := root.OpenFile(logFile[1:], os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, action)
	return errors.Join(err, file.Close())
}

// readJSON leaves the value alone if there is no such file.
func readJSON[T any](path string, value *T) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}
