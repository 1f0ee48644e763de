package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

const (
	bootIDFile  = "/proc/sys/kernel/random/boot_id"
	cmdlineFile = "/proc/cmdline"
	fipsFile    = "/proc/sys/crypto/fips_enabled"
	imageFile   = "/run/os-image"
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
		Programs: programs{s}, Packages: packages{s}, Fallback: fallback{}, Facts: Facts(files, "sandbox"),
		Relabel: func(context.Context, ...string) error { return nil }, LoaderName: "sandbox", OSName: "sandbox",
		AssumedUnit: "[Install]\nWantedBy=multi-user.target\n", Announce: s.log, Logs: s.logs,
	}, nil
}

func (s sandbox) furnish() error {
	for _, dir := range []string{logsDir, disruption.UnitDir, path.Dir(logFile)} {
		if err := s.mkdirAll(dir); err != nil {
			return err
		}
	}
	for _, file := range []struct{ path, text string }{
		{bootIDFile, newBootID()}, {cmdlineFile, "root=LABEL=root rw\n"}, {imageFile, "sandbox\n"},
		{loaderFile, "{}\n"}, {unitsFile, "{}\n"},
		{"/usr/lib/systemd/system-preset/99-default.preset", "disable *\n"}, // As on Fedora.
		{groupFile, "root:x:0:\nadm:x:4:\nwheel:x:10:\nsudo:x:16:\nusers:x:100:\nsystemd-journal:x:190:\ncore:x:1000:\n"},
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
	data, err := s.files.Read(p)
	return string(data), err
}

// remember is write for what a real machine keeps in memory or in /boot, and so can change while its disk is full.
func (s sandbox) remember(p, text string) error {
	err := s.write(p, text)
	if errors.Is(err, syscall.ENOSPC) {
		var file *os.File
		if file, err = os.OpenFile(filepath.Join(s.files.Root, p), os.O_WRONLY|syscall.O_NOFOLLOW, 0); err == nil {
			_, err = file.WriteString(text)
			err = errors.Join(err, file.Truncate(int64(len(text))), file.Close())
		}
	}
	return err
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

// log appends one action to the sandbox's log, if there is room.
func (s sandbox) log(action string) (err error) {
	defer func() {
		if errors.Is(err, syscall.ENOSPC) {
			err = nil
		}
	}()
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
