package grub

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// Fallback implements host.Fallback. The copies are needed because a package may replace a kernel's files under their own names.
type Fallback Loader

// Possible implements host.Fallback.
func (f Fallback) Possible(context.Context) error {
	if f.dir == "" {
		return errors.New("this machine does not boot with GRUB")
	}
	// An entry in user.cfg would come before all others, and so become the default.
	if err := f.dir.canFallBackThrough(customScript); err != nil {
		return err
	}
	_, err := Loader(f).standard()
	return err
}

// Flush implements host.Fallback.
func (f Fallback) Flush(context.Context) error { return f.dir.Flush() }

// Script implements host.Fallback.
func (f Fallback) Script() string {
	if f.dir == "" {
		return ""
	}
	name, _ := f.dir.script() // Without a grub.cfg to read there is no trial either.
	if name == "" {
		return ""
	}
	return path.Join("/boot", filepath.Base(string(f.dir)), name)
}

// Hold implements host.Fallback.
func (f Fallback) Hold(ctx context.Context) error {
	if err := f.Release(ctx); err != nil {
		return err
	}
	standard, err := Loader(f).standard()
	if err != nil {
		return err
	}
	var script strings.Builder
	for _, line := range standard {
		w := words(line)
		if len(w) == 0 || w[0].text == "savedefault" {
			continue
		}
		files := w[1:]
		if loadsKernel(w) {
			files, w = w[1:2], slices.Insert(w, 2, word{raw: host.FallbackMark})
		} else if !strings.HasPrefix(w[0].text, "initrd") {
			files = nil
		}
		for i := range files {
			if w[1+i].raw, err = f.copyOf(files[i]); err != nil {
				return err
			}
		}
		for _, one := range w {
			script.WriteString(" " + one.raw)
		}
		script.WriteString("\n")
	}
	if err := f.dir.Flush(); err != nil { // GRUB must find the copies before it finds the entry that names them.
		return err
	}
	err = f.dir.setBlock(fallbackBlock, "menuentry 'Lockstep: the kernel from before the update' --id lockstep-fallback --unrestricted {\n"+
		script.String()+"}\nset default=lockstep-fallback\n")
	return errors.Join(err, f.dir.Flush())
}

// copyOf copies a file of /boot that an entry names, and returns the copy's name. Any other word stays as it is.
func (f Fallback) copyOf(file word) (string, error) {
	name := path.Base(file.text)
	from, to := filepath.Join(f.root, "boot", name), filepath.Join(f.root, "boot", host.FallbackPrefix+name)
	from, err := filepath.EvalSymlinks(from)
	if err != nil || !strings.HasSuffix(file.raw, name) {
		return file.raw, nil
	}
	// An entry may name a file twice. FAT has no links.
	if err := os.Link(from, to); err != nil && !errors.Is(err, fs.ErrExist) {
		data, err := os.ReadFile(from)
		if err := errors.Join(err, disk.Write(to, data, 0o600)); err != nil {
			return "", err
		}
	}
	return strings.TrimSuffix(file.raw, name) + host.FallbackPrefix + name, disk.SyncDir(filepath.Dir(to))
}

// Release implements host.Fallback.
func (f Fallback) Release(context.Context) error {
	if err := f.dir.setBlock(fallbackBlock, ""); err != nil {
		return err
	}
	copies, err := filepath.Glob(filepath.Join(f.root, "boot", host.FallbackPrefix+"*"))
	if len(copies) == 0 {
		return err
	}
	for _, file := range copies {
		err = errors.Join(err, os.Remove(file))
	}
	tryFlush(string(f.dir))
	return err
}

// Booted implements host.Fallback.
func (f Fallback) Booted(context.Context) (bool, error) {
	line, err := disk.ReadText(filepath.Join(f.root, "proc/cmdline"))
	return slices.Contains(host.SplitArguments(line), host.FallbackMark), err
}
