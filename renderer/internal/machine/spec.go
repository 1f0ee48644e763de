// Package machine turns a merged spec into the MachineSpec that nodes apply, and hashes it. It makes no judgements:
// what it is given is valid.
package machine

import (
	"cmp"
	"slices"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/machineconfig"
)

// FillDefaults settles, in place, what no config decided, so that first boot and a running node do the same.
func FillDefaults(cfg *types.Config) {
	for i := range cfg.Storage.Files {
		// A directory, and a file that keeps the machine's contents, have no default that holds on every machine.
		if file := &cfg.Storage.Files[i]; ignition.HasSecret(*file) {
			file.Mode = cmp.Or(file.Mode, new(0o600))
		} else if file.Contents.Source != nil {
			file.Mode = cmp.Or(file.Mode, new(0o644))
		}
	}
	for i := range cfg.Storage.Links {
		if link := &cfg.Storage.Links[i]; util.IsTrue(link.Hard) {
			link.User, link.Group = types.NodeUser{}, types.NodeGroup{}
		}
	}
	// In /etc/shadow an empty hash would let anyone in.
	for i := range cfg.Passwd.Users {
		if user := &cfg.Passwd.Users[i]; util.NilOrEmpty(user.PasswordHash) {
			user.PasswordHash = nil
		}
	}
	for i := range cfg.Passwd.Groups {
		if group := &cfg.Passwd.Groups[i]; util.NilOrEmpty(group.PasswordHash) {
			group.PasswordHash = nil
		}
	}
}

// Spec converts a merged spec whose defaults are filled in, and returns the blobs that it had to make. The result
// shares nothing with merged.
func Spec(merged machineconfig.Spec) (*lockstepv1.MachineSpec, map[string][]byte) {
	cfg := merged.Ignition
	spec := &lockstepv1.MachineSpec{
		Files:                 each(cfg.Storage.Files, file),
		Directories:           each(cfg.Storage.Directories, directory),
		Links:                 each(cfg.Storage.Links, link),
		Units:                 each(cfg.Systemd.Units, unit),
		Users:                 each(cfg.Passwd.Users, user),
		Groups:                each(cfg.Passwd.Groups, group),
		KernelArguments:       kernelArguments(merged),
		AbsentKernelArguments: each(cfg.KernelArguments.ShouldNotExist, text),
		OsImage:               merged.OSImage,
		ExtensionsImage:       merged.ExtensionsImage,
		Extensions:            slices.Clone(merged.Extensions),
		KernelType:            merged.KernelType,
		Fips:                  merged.FIPS,
	}
	addExtras(spec, merged.Extras)
	if HasTemplate(spec) {
		spec.Values = merged.Extras.Values.JSON()
	}
	if slices.ContainsFunc(spec.Files, hasRemote) {
		spec.CertificateAuthorities = ignition.Authorities(cfg.Ignition.Security.TLS)
	}
	blobs := map[string][]byte{}
	part, some := ignition.FirstBoot(cfg)
	for _, l := range cfg.Storage.Links {
		if util.IsTrue(l.Overwrite) {
			part.Storage.Links, some = append(part.Storage.Links, types.Link{Node: types.Node{Path: l.Path, Overwrite: l.Overwrite}}), true
		}
	}
	if some {
		data := canonical.JSON(part)
		spec.FirstBoot = content.BlobOf(data)
		blobs[spec.FirstBoot.Digest] = data
	}
	return spec, blobs
}

// HasTemplate says whether anything in a spec can read values.
func HasTemplate(spec *lockstepv1.MachineSpec) bool {
	return slices.ContainsFunc(expand.Parts(spec), func(part expand.Part) bool { return part.Blob.GetTemplate() })
}

func kernelArguments(merged machineconfig.Spec) []string {
	words := slices.Clone(merged.KernelArguments)
	present := map[string]bool{}
	for _, word := range words {
		present[word] = true
	}
	for _, word := range merged.Ignition.KernelArguments.ShouldExist {
		if !present[string(word)] {
			words = append(words, string(word))
		}
	}
	return words
}

func file(f types.File) *lockstepv1.File {
	out := &lockstepv1.File{
		Path:     f.Path,
		Mode:     uint32(*cmp.Or(f.Mode, new(0o644))),
		User:     owner(f.User.ID, f.User.Name),
		Group:    owner(f.Group.ID, f.Group.Name),
		Contents: ignition.Contents(f.Contents),
	}
	if f.Contents.Source == nil {
		out.Keep = keep(f.Mode, f.Node)
	}
	for _, fragment := range f.Append {
		if blob := ignition.Contents(fragment); blob != nil {
			out.Appends = append(out.Appends, blob)
		}
	}
	return out
}

func hasRemote(f *lockstepv1.File) bool {
	return f.GetContents().GetRemote() != nil || slices.ContainsFunc(f.GetAppends(), func(b *lockstepv1.Blob) bool { return b.GetRemote() != nil })
}

func directory(d types.Directory) *lockstepv1.Directory {
	out := &lockstepv1.Directory{
		Path:  d.Path,
		Mode:  uint32(*cmp.Or(d.Mode, new(0o755))),
		User:  owner(d.User.ID, d.User.Name),
		Group: owner(d.Group.ID, d.Group.Name),
	}
	if !util.IsTrue(d.Overwrite) {
		out.Keep = keep(d.Mode, d.Node)
	}
	return out
}

// keep follows Ignition, which leaves an existing path what the config does not give.
func keep(mode *int, n types.Node) *lockstepv1.Keep {
	return &lockstepv1.Keep{Mode: mode == nil, User: n.User == types.NodeUser{}, Group: n.Group == types.NodeGroup{}}
}

func link(l types.Link) *lockstepv1.Link {
	return &lockstepv1.Link{
		Path:   l.Path,
		Target: value(l.Target),
		Hard:   value(l.Hard),
		User:   owner(l.User.ID, l.User.Name),
		Group:  owner(l.Group.ID, l.Group.Name),
	}
}

func owner(id *int, name *string) *lockstepv1.Owner {
	if value(id) == 0 && name == nil {
		return nil
	}
	return &lockstepv1.Owner{Id: uint32(value(id)), Name: value(name)}
}

func unit(u types.Unit) *lockstepv1.Unit {
	return &lockstepv1.Unit{
		Name:     u.Name,
		Contents: content.Blob(u.Contents),
		Enabled:  clone(u.Enabled),
		Mask:     clone(u.Mask),
		Dropins: each(u.Dropins, func(d types.Dropin) *lockstepv1.Dropin {
			return &lockstepv1.Dropin{Name: d.Name, Contents: content.Blob(d.Contents)}
		}),
	}
}

func user(u types.PasswdUser) *lockstepv1.User {
	if util.IsFalse(u.ShouldExist) {
		return &lockstepv1.User{Name: u.Name, Absent: true}
	}
	return &lockstepv1.User{
		Name:              u.Name,
		Uid:               accountID(u.UID),
		PasswordHash:      clone(u.PasswordHash),
		SshAuthorizedKeys: each(u.SSHAuthorizedKeys, text),
		Gecos:             clone(u.Gecos),
		HomeDir:           clone(u.HomeDir),
		Shell:             clone(u.Shell),
		PrimaryGroup:      clone(u.PrimaryGroup),
		Groups:            each(u.Groups, text),
		System:            value(u.System),
		NoCreateHome:      value(u.NoCreateHome),
		NoUserGroup:       value(u.NoUserGroup),
		NoLogInit:         value(u.NoLogInit),
	}
}

func group(g types.PasswdGroup) *lockstepv1.Group {
	if util.IsFalse(g.ShouldExist) {
		return &lockstepv1.Group{Name: g.Name, Absent: true}
	}
	return &lockstepv1.Group{Name: g.Name, Gid: accountID(g.Gid), PasswordHash: clone(g.PasswordHash), System: value(g.System)}
}

func accountID(id *int) *uint32 {
	if id == nil {
		return nil
	}
	return new(uint32(*id))
}

func text[T ~string](s T) string { return string(s) }

func value[T any](p *T) T {
	if p == nil {
		var zero T
		return zero
	}
	return *p
}

func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

func each[From, To any](from []From, convert func(From) To) []To {
	var to []To
	for _, item := range from {
		to = append(to, convert(item))
	}
	return to
}
