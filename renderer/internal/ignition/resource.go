package ignition

import (
	"strings"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

func (r Reader) fileContents(res *types.Resource, path string, at manifest.Value) {
	if res.Source != nil && *res.Source == "" {
		at.Get("source").Warnf(`config %s gives %s an empty source, which is read as empty contents; `+
			`write "data:," if that is meant`, manifest.Quote(r.Config), manifest.Quote(path))
		res.Source, res.Compression = new("data:,"), nil
	}
	for _, key := range []string{"inline", "local"} {
		if res.Source == nil && !at.IsSnakeCase() && !at.Get(key).IsEmpty() {
			at.Warnf(`%s gets no contents, since only Butane has %q; write source: "data:,TEXT", or make this a Butane file`, manifest.Quote(path), key)
		}
	}
	if r.resource(res, at, r.Store.Put); isRemote(res) && !isHTTP(res) {
		at.Get("source").Refusef(r.ForApply, "nodes download only over http and https; write such a URL, or put the contents in the config")
	} else if isRemote(res) {
		r.pinFile(res, at)
	}
}

// resource decodes an inline source and leaves only what respell makes of its bytes, so that no compression or hash
// remains to be inherited in a merge.
func (r Reader) resource(res *types.Resource, at manifest.Value, respell func([]byte) string) {
	unsetEmpty(&res.Source, &res.Compression, &res.Verification.Hash)
	if res.Source == nil {
		res.Compression = nil
		return
	}
	source := strings.TrimLeft(*res.Source, " \t\n")
	if !content.IsDataURL(source) {
		return
	}
	gzipped := res.Compression != nil && *res.Compression == "gzip"
	if res.Compression != nil && !gzipped {
		at.Get("compression").Errorf(`the compression is not known; write "gzip", or leave it out`)
	}
	data, err := r.Store.Decode(source, gzipped)
	if err != nil {
		at.Get("source").Errorf("%v", err)
		data = nil
	} else if res.Verification.Hash != nil {
		if err := content.Verify(data, *res.Verification.Hash); err != nil {
			at.Get("verification", "hash").Errorf("%v", err)
		}
	}
	if content.HasRawSpace(source) {
		at.Get("source").Warnf("the data URL has unescaped white space, which is kept here but which Ignition and MCO refuse; " +
			"write %%20 for a space and %%0A for a line break")
	}
	*res = types.Resource{Source: new(respell(data)), HTTPHeaders: res.HTTPHeaders}
}

// firstBoot reads what only Ignition itself acts on. Its few small resources stay inline.
func (r Reader) firstBoot(cfg *types.Config, v manifest.Value) {
	own, at := &cfg.Ignition, v.Get("ignition")
	unsetEmpty(&own.Proxy.HTTPProxy, &own.Proxy.HTTPSProxy)
	r.noticeFirstBoot(canonical.IsUnset(own.Proxy), at.Get("proxy"))
	r.noticeFirstBoot(canonical.IsUnset(own.Timeouts), at.Get("timeouts"))

	storage := v.Get("storage")
	for i := range cfg.Storage.Luks {
		key, at := &cfg.Storage.Luks[i].KeyFile, storage.Get("luks").Index(i).Get("keyFile")
		// A key that has a hash is left to the machine: its server may give it to no one else.
		if r.resource(key, at, content.DataURL); isRemote(key) && key.Verification.Hash == nil {
			r.pinFile(key, at)
		}
	}
	for i, fs := range cfg.Storage.Filesystems {
		at := storage.Get("filesystems").Index(i)
		if manifest.CheckLiteralPath(at.Get("device"), fs.Device); fs.Path != nil {
			manifest.CheckLiteralPath(at.Get("path"), *fs.Path)
		}
	}
	for _, section := range FirstBootSections(*cfg) {
		r.noticeFirstBoot(len(section.Entries) == 0, storage.Get(section.Key))
		for i, entry := range section.Entries {
			r.note(entry.Kind, entry.Name, storage.Get(section.Key).Index(i))
		}
	}
}

func (r Reader) noticeFirstBoot(unset bool, at manifest.Value) {
	if r.ForApply && !unset {
		at.Noticef("this acts only at first boot and never touches a running machine; reinstall a machine to give it this")
	}
}

// Section is one list under storage.
type Section struct {
	Key     string
	Entries []Entry
}

// FirstBootSections lists the parts of storage that act only at first boot.
func FirstBootSections(cfg types.Config) []Section {
	return []Section{
		{"disks", appendEntries(nil, Disk, cfg.Storage.Disks)},
		{"raid", appendEntries(nil, Raid, cfg.Storage.Raid)},
		{"luks", appendEntries(nil, Luks, cfg.Storage.Luks)},
		{"filesystems", appendEntries(nil, Filesystem, cfg.Storage.Filesystems)},
	}
}

// FirstBoot is the part of a config that acts only at first boot, and whether there is any.
func FirstBoot(cfg types.Config) (types.Config, bool) {
	part := types.Config{
		Ignition: cfg.Ignition,
		Storage: types.Storage{
			Disks:       cfg.Storage.Disks,
			Raid:        cfg.Storage.Raid,
			Luks:        cfg.Storage.Luks,
			Filesystems: cfg.Storage.Filesystems,
		},
	}
	part.Ignition.Version = ""
	some := !canonical.IsUnset(part)
	part.Ignition.Version = Version
	return part, some
}
