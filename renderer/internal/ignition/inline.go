package ignition

import (
	"errors"
	"fmt"
	"slices"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/firstboot"
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
)

// Loader returns the bytes of a blob.
type Loader func(*lockstepv1.Blob) ([]byte, error)

// Blobs lists the contents that a config in normal form refers to, with repeats.
func Blobs(cfg types.Config) []*lockstepv1.Blob {
	var blobs []*lockstepv1.Blob
	add := func(ref *string) {
		if blob := content.Blob(ref); blob.GetDigest() != "" {
			blobs = append(blobs, blob)
		}
	}
	for _, file := range cfg.Storage.Files {
		add(file.Contents.Source)
		for _, fragment := range file.Append {
			add(fragment.Source)
		}
	}
	for _, unit := range cfg.Systemd.Units {
		add(unit.Contents)
		for _, dropin := range unit.Dropins {
			add(dropin.Contents)
		}
	}
	return blobs
}

// ForIgnition is Inline for a config that Ignition runs as it is, where a link must not delete a directory, and nothing
// expands a template.
func ForIgnition(cfg types.Config, load Loader) (types.Config, error) {
	cfg = WithoutMarked(cfg)
	cfg.Storage.Links = slices.Clone(cfg.Storage.Links)
	for i := range cfg.Storage.Links {
		cfg.Storage.Links[i].Overwrite = nil
	}
	return Inline(cfg, load)
}

// Inline turns the normal form into a whole config, which reads back as the same normal form. It changes nothing that cfg shares.
func Inline(cfg types.Config, load Loader) (types.Config, error) {
	in := inliner{load: load}
	text := func(data []byte) string { return string(data) }
	if cfg.Ignition.Version = Version; hasSpecialBits(cfg) {
		cfg.Ignition.Version = latest
	}
	mounts := mountsOf(cfg)
	cfg.Storage.Files = slices.Clone(cfg.Storage.Files)
	for i := range cfg.Storage.Files {
		file := &cfg.Storage.Files[i]
		if file.Contents.Source != nil && !mounts.Keeps(file.Path) {
			file.Overwrite = new(true)
		}
		in.resolve(&file.Contents.Source, file.Path, content.DataURL)
		file.Append = slices.Clone(file.Append)
		for j := range file.Append {
			in.resolve(&file.Append[j].Source, file.Path, content.DataURL)
		}
	}
	cfg.Storage.Links = slices.Clone(cfg.Storage.Links)
	for i, link := range cfg.Storage.Links {
		if mounts.OverwritesLink(link.Path) {
			cfg.Storage.Links[i].Overwrite = new(true)
		}
	}
	cfg.Systemd.Units = slices.Clone(cfg.Systemd.Units)
	for i := range cfg.Systemd.Units {
		unit := &cfg.Systemd.Units[i]
		in.resolve(&unit.Contents, unit.Name, text)
		unit.Dropins = slices.Clone(unit.Dropins)
		for j := range unit.Dropins {
			in.resolve(&unit.Dropins[j].Contents, unit.Name+"/"+unit.Dropins[j].Name, text)
		}
	}
	return cfg, in.err
}

func mountsOf(cfg types.Config) (mounts firstboot.Mounts) {
	for _, fs := range cfg.Storage.Filesystems {
		if util.NotEmpty(fs.Path) {
			mounts = append(mounts, firstboot.Mount{Path: *fs.Path, Wiped: util.IsTrue(fs.WipeFilesystem)})
		}
	}
	return mounts
}

// inliner loads nothing more after its first failure.
type inliner struct {
	load Loader
	err  error
}

func (in *inliner) resolve(ref **string, name string, spell func([]byte) string) {
	blob := content.Blob(*ref)
	if blob == nil || in.err != nil {
		return
	}
	data, err := in.bytes(blob)
	if err != nil {
		in.err = fmt.Errorf("load the contents of %q: %w", name, err)
		return
	}
	*ref = new(spell(data))
}

func (in *inliner) bytes(blob *lockstepv1.Blob) ([]byte, error) {
	if blob.Size == 0 {
		return nil, nil
	}
	if in.load == nil {
		return nil, errors.New("no loader was given")
	}
	data, err := in.load(blob)
	if err == nil && content.BlobOf(data).Digest != blob.Digest {
		err = fmt.Errorf("the bytes do not have the digest %s", blob.Digest)
	}
	return data, err
}
