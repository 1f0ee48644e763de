package ignition

import (
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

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
	r.resource(res, at, r.Store.Put)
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
		if scheme, _, _ := strings.Cut(strings.ToLower(source), ":"); remoteSchemes[scheme] {
			at.Get("source").Refusef(r.ForApply, "a remote source could change without the config changing, so it cannot be applied; "+
				`download it, and write it as "data:;base64,BASE64"`)
		}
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

var remoteSchemes = map[string]bool{"http": true, "https": true, "tftp": true, "s3": true, "gs": true, "arn": true}

// firstBoot reads what only Ignition itself acts on. Its few small resources stay inline.
func (r Reader) firstBoot(cfg *types.Config, v manifest.Value) {
	own, at := &cfg.Ignition, v.Get("ignition")
	unsetEmpty(&own.Proxy.HTTPProxy, &own.Proxy.HTTPSProxy)
	for i := range own.Config.Merge {
		r.reference(&own.Config.Merge[i], at.Get("config", "merge").Index(i))
	}
	r.reference(&own.Config.Replace, at.Get("config", "replace"))
	for i := range own.Security.TLS.CertificateAuthorities {
		r.resource(&own.Security.TLS.CertificateAuthorities[i], at.Get("security", "tls", "certificateAuthorities").Index(i), content.DataURL)
	}
	r.noticeFirstBoot(canonical.IsUnset(own.Proxy), at.Get("proxy"))
	r.noticeFirstBoot(canonical.IsUnset(own.Security), at.Get("security"))
	r.noticeFirstBoot(canonical.IsUnset(own.Timeouts), at.Get("timeouts"))

	storage := v.Get("storage")
	for i := range cfg.Storage.Luks {
		r.resource(&cfg.Storage.Luks[i].KeyFile, storage.Get("luks").Index(i).Get("keyFile"), content.DataURL)
	}
	for _, section := range FirstBootSections(*cfg) {
		r.noticeFirstBoot(len(section.Entries) == 0, storage.Get(section.Key))
		for i, entry := range section.Entries {
			r.note(entry.Kind, entry.Name, storage.Get(section.Key).Index(i))
		}
	}
}

func (r Reader) reference(res *types.Resource, at manifest.Value) {
	if res.Source != nil && *res.Source != "" {
		at.Get("source").Refusef(r.ForApply, "a reference to another Ignition config is not followed, so it cannot be applied; "+
			"make that config a MachineConfig of its own")
	}
	// The message above says all that there is to say about a remote one.
	if res.Source == nil || *res.Source == "" || content.IsDataURL(*res.Source) {
		r.resource(res, at, content.DataURL)
	}
}

func (r Reader) noticeFirstBoot(unset bool, at manifest.Value) {
	if r.ForApply && !unset {
		at.Warnf("this acts only at first boot and never touches a running machine; reinstall a machine to give it this")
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
