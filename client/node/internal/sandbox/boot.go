package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const loaderFile = stateDir + "/boot.json"

// loader is what the boot loader and the OS keep on disk.
type loader struct {
	// Layers is the booted deployment. Its image is ignored: /run/os-image says which is booted.
	Layers host.Deployment `json:"layers"`
	// Arguments are those of the next boot. Nil means those of this one.
	Arguments *[]string        `json:"arguments,omitempty"`
	Staged    *host.Deployment `json:"staged,omitempty"`
	Unlocked  bool             `json:"unlocked,omitempty"`
	// Booting is the id of a boot that has begun, so that a kill cannot leave half a reboot.
	Booting string `json:"booting,omitempty"`
}

type boot struct{ sandbox }

func (b boot) load() (l loader, err error) {
	err = readJSON(filepath.Join(b.files.Root, loaderFile), &l)
	return l, err
}

func (b boot) edit(change func(*loader) error) error {
	l, err := b.load()
	if err != nil {
		return err
	}
	if err := change(&l); err != nil {
		return err
	}
	data, err := json.MarshalIndent(l, "", "  ")
	if err != nil {
		return err
	}
	return b.write(loaderFile, string(data)+"\n")
}

func (b boot) ID(context.Context) (string, error) {
	id, err := b.read(bootIDFile)
	if id = strings.TrimSpace(id); err == nil && id == "" {
		err = errors.New(bootIDFile + " is empty")
	}
	return id, err
}

func (b boot) Arguments(context.Context) ([]string, error) {
	line, err := b.read(cmdlineFile)
	var arguments []string
	start, quoted := 0, false
	for i, r := range line + " " {
		if quoted = quoted != (r == '"'); unicode.IsSpace(r) && !quoted {
			if i > start {
				arguments = append(arguments, line[start:i])
			}
			start = i + len(string(r))
		}
	}
	return arguments, err
}

func (b boot) SetArguments(_ context.Context, arguments []string) error {
	return b.edit(func(l *loader) error { l.Arguments = new(append([]string{}, arguments...)); return nil })
}

func (b boot) Reboot(context.Context) error {
	if err := b.edit(func(l *loader) error { l.Booting = newBootID(); return b.log("reboot") }); err != nil {
		return err
	}
	return host.ErrRebooted
}

// finishReboot is the machine coming up.
func (b boot) finishReboot() error {
	if l, err := b.load(); err != nil || l.Booting == "" {
		return err
	}
	return b.edit(func(l *loader) (err error) {
		if l.Arguments != nil {
			err = b.write(cmdlineFile, strings.Join(*l.Arguments, " ")+"\n")
		}
		if l.Staged != nil && l.Unlocked {
			l.Layers, err = *l.Staged, errors.Join(err, b.write(imageFile, l.Staged.Image+"\n"))
		}
		err = errors.Join(err, b.write(bootIDFile, l.Booting))
		*l = loader{Layers: l.Layers}
		return err
	})
}

type images struct{ boot boot }

func (o images) Booted(context.Context) (host.Deployment, error) {
	l, err := o.boot.load()
	if err != nil {
		return host.Deployment{}, err
	}
	image, err := o.boot.read(imageFile)
	l.Layers.Image = strings.TrimSpace(image)
	return l.Layers, err
}

func (o images) FIPS(context.Context) (bool, error) {
	text, err := o.boot.read(fipsFile)
	return strings.TrimSpace(text) == "1", err
}

// Pull has nothing to download: the sandbox boots an image by writing its name.
func (images) Pull(context.Context, host.Deployment) error { return nil }

func (o images) Stage(_ context.Context, d host.Deployment) error {
	return o.boot.edit(func(l *loader) error { l.Staged, l.Unlocked = &d, false; return nil })
}

func (o images) Unlock(context.Context) error {
	return o.boot.edit(func(l *loader) error {
		if l.Unlocked = true; l.Staged == nil {
			return errors.New("no deployment is staged")
		}
		return nil
	})
}

func (o images) Discard(context.Context) error {
	return o.boot.edit(func(l *loader) error { l.Staged, l.Unlocked = nil, false; return nil })
}
