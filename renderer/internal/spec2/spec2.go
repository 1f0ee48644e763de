// Package spec2 translates Ignition 2.0 to 2.3 into spec 3, by MCO's rules. It refuses only what has no translation:
// validating the result is the caller's job.
package spec2

import (
	"cmp"
	"path"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// translator notes each place of the result that the document has elsewhere.
type translator struct {
	moved map[string]manifest.Value
}

func (t translator) move(result, original manifest.Value) {
	t.moved[result.Position().Field] = original
}

// Translate reads a spec 2 config. The Value that it returns leads from the result's fields to the document's.
func Translate(v manifest.Value) (types.Config, manifest.Value) {
	old := manifest.Decode[config](v)
	t := translator{moved: map[string]manifest.Value{}}
	if units := v.Get("networkd", "units"); !units.IsEmpty() {
		units.Errorf("networkd units have no place in Ignition 3; write them as files under /etc/systemd/network")
	}
	for i, fs := range old.Storage.Filesystems {
		if at := v.Get("storage", "filesystems").Index(i); fs.Name != "root" {
			at.Errorf("a filesystem other than root cannot be translated, as spec 2 does not say where it is mounted; " +
				"write this config in Ignition 3")
		} else if !at.Get("mount").IsEmpty() {
			at.Warnf("the root filesystem's definition is ignored; to format it, write this config in Ignition 3")
		}
	}

	var cfg types.Config
	cfg.Ignition = types.Ignition{
		Config: types.IgnitionConfig{
			Merge:   each(old.Ignition.Config.Append, translateResource),
			Replace: translateResource(old.Ignition.Config.Replace),
		},
		Timeouts: types.Timeouts(old.Ignition.Timeouts),
	}
	t.move(v.Get("ignition", "config", "merge"), v.Get("ignition", "config", "append"))
	cfg.Ignition.Security.TLS.CertificateAuthorities = each(old.Ignition.Security.TLS.CertificateAuthorities, translateResource)

	storage := v.Get("storage")
	cfg.Storage.Files = t.files(old.Storage.Files, storage.Get("files"))
	for i, d := range old.Storage.Directories {
		cfg.Storage.Directories = append(cfg.Storage.Directories, types.Directory{
			Node:               translateNode(d.node, storage.Get("directories").Index(i)),
			DirectoryEmbedded1: types.DirectoryEmbedded1{Mode: d.Mode},
		})
	}
	for i, l := range old.Storage.Links {
		cfg.Storage.Links = append(cfg.Storage.Links, types.Link{
			Node:          translateNode(l.node, storage.Get("links").Index(i)),
			LinkEmbedded1: types.LinkEmbedded1{Hard: l.Hard, Target: l.Target},
		})
	}
	for i, d := range old.Storage.Disks {
		cfg.Storage.Disks = append(cfg.Storage.Disks, translateDisk(d, storage.Get("disks").Index(i)))
	}
	cfg.Storage.Raid = each(old.Storage.Raid, translateRaid)
	cfg.Systemd.Units = t.units(old.Systemd.Units, v.Get("systemd", "units"))
	cfg.Passwd.Users = t.users(old.Passwd.Users, v.Get("passwd", "users"))
	cfg.Passwd.Groups = each(old.Passwd.Groups, func(g group) types.PasswdGroup {
		return types.PasswdGroup{Name: g.Name, Gid: g.Gid, PasswordHash: set(g.PasswordHash), System: set(g.System)}
	})
	return cfg, v.Moved(t.moved)
}

func (t translator) files(old []file, at manifest.Value) []types.File {
	var files []types.File
	for _, same := range repeats(old, func(f file) string { return cleanPath(f.Path) }) {
		last := same[len(same)-1]
		f, entry := old[last], at.Index(last)
		for _, i := range same[:len(same)-1] {
			at.Index(i).Warnf("ignored, because the entry on line %d has the same path; keep one", entry.Position().Line)
		}
		t.move(at.Index(len(files)), entry)
		out := types.File{Node: translateNode(f.node, entry), FileEmbedded1: types.FileEmbedded1{Mode: f.Mode}}
		contents := translateResource(f.Contents)
		// Spec 2 writes an empty file where spec 3 would keep the one that is there.
		contents.Source = cmp.Or(contents.Source, new("data:,"))
		if f.Append {
			out.Append, out.Overwrite = []types.Resource{contents}, nil
			t.move(entry.Get("append").Index(0), entry.Get("contents"))
		} else {
			out.Contents = contents
		}
		files = append(files, out)
	}
	return files
}

func (t translator) units(old []unit, at manifest.Value) []types.Unit {
	var units []types.Unit
	for _, same := range repeats(old, func(u unit) string { return u.Name }) {
		last := same[len(same)-1]
		u, entry := old[last], at.Index(last)
		t.move(at.Index(len(units)), entry)
		out := types.Unit{Name: u.Name, Contents: set(u.Contents), Enabled: cmp.Or(u.Enabled, set(u.Enable)), Mask: set(u.Mask)}
		// The last entry wins, but drop-ins of earlier ones survive unless a later entry has the name.
		owner := map[string]int{}
		for _, i := range slices.Backward(same) {
			for j, d := range old[i].Dropins {
				if by, taken := owner[d.Name]; taken && by != i {
					continue
				}
				owner[d.Name] = i
				t.move(entry.Get("dropins").Index(len(out.Dropins)), at.Index(i).Get("dropins").Index(j))
				out.Dropins = append(out.Dropins, types.Dropin{Name: d.Name, Contents: set(d.Contents)})
			}
		}
		units = append(units, out)
	}
	return units
}

func (t translator) users(old []user, at manifest.Value) []types.PasswdUser {
	var users []types.PasswdUser
	for _, same := range repeats(old, func(u user) string { return u.Name }) {
		last := same[len(same)-1]
		u, entry := old[last], at.Index(last)
		t.move(at.Index(len(users)), entry)
		out := types.PasswdUser{
			Name:         u.Name,
			PasswordHash: u.PasswordHash,
			Gecos:        set(cmp.Or(u.Gecos, u.Create.Gecos)),
			Groups:       convert[types.Group](slices.Concat(u.Groups, u.Create.Groups)),
			HomeDir:      set(cmp.Or(u.HomeDir, u.Create.HomeDir)),
			NoCreateHome: set(u.NoCreateHome || u.Create.NoCreateHome),
			NoLogInit:    set(u.NoLogInit || u.Create.NoLogInit),
			NoUserGroup:  set(u.NoUserGroup || u.Create.NoUserGroup),
			PrimaryGroup: set(cmp.Or(u.PrimaryGroup, u.Create.PrimaryGroup)),
			Shell:        set(cmp.Or(u.Shell, u.Create.Shell)),
			System:       set(u.System || u.Create.System),
			UID:          cmp.Or(u.UID, u.Create.UID),
		}
		for _, i := range same {
			for j, key := range old[i].SSHAuthorizedKeys {
				t.move(entry.Get("sshAuthorizedKeys").Index(len(out.SSHAuthorizedKeys)), at.Index(i).Get("sshAuthorizedKeys").Index(j))
				out.SSHAuthorizedKeys = append(out.SSHAuthorizedKeys, types.SSHAuthorizedKey(key))
			}
		}
		users = append(users, out)
	}
	return users
}

func translateNode(n node, at manifest.Value) types.Node {
	if n.Filesystem != "root" && n.Filesystem != "" {
		at.Get("filesystem").Errorf(`only the filesystem "root" can be translated; write "root" and the whole path`)
	}
	return types.Node{
		Path:      cleanPath(n.Path),
		Overwrite: n.Overwrite,
		User:      types.NodeUser(n.User),
		Group:     types.NodeGroup(n.Group),
	}
}

// cleanPath simplifies a path, which spec 2 does not ask of its users and spec 3 does.
func cleanPath(p string) string {
	if path.IsAbs(p) {
		return path.Clean(p)
	}
	return p
}

func translateResource(r resource) types.Resource {
	return types.Resource{Source: r.Source, Compression: r.Compression, Verification: types.Verification(r.Verification)}
}

func translateDisk(d disk, at manifest.Value) types.Disk {
	out := types.Disk{Device: d.Device, WipeTable: set(d.WipeTable)}
	for i, p := range d.Partitions {
		// Zero is the only number of sectors that means the same on every disk.
		inMiB := func(key string, sectors, mib *int) *int {
			if sectors != nil && *sectors != 0 {
				at.Get("partitions").Index(i).Get(key).Errorf("sectors cannot be translated, as their size depends on the disk; write %sMiB", key)
			}
			return cmp.Or(mib, sectors)
		}
		out.Partitions = append(out.Partitions, types.Partition{
			GUID:               set(p.GUID),
			Label:              p.Label,
			Number:             p.Number,
			ShouldExist:        p.ShouldExist,
			SizeMiB:            inMiB("size", p.Size, p.SizeMiB),
			StartMiB:           inMiB("start", p.Start, p.StartMiB),
			TypeGUID:           set(p.TypeGUID),
			WipePartitionEntry: set(p.WipePartitionEntry),
		})
	}
	return out
}

func translateRaid(r raid) types.Raid {
	return types.Raid{
		Name:    r.Name,
		Level:   set(r.Level),
		Spares:  set(r.Spares),
		Devices: convert[types.Device](r.Devices),
		Options: convert[types.RaidOption](r.Options),
	}
}

// repeats groups the indexes of the entries that share a key.
func repeats[T any](entries []T, key func(T) string) [][]int {
	var groups [][]int
	index := map[string]int{}
	for i, entry := range entries {
		at, ok := index[key(entry)]
		if !ok {
			at = len(groups)
			index[key(entry)] = at
			groups = append(groups, nil)
		}
		groups[at] = append(groups[at], i)
	}
	return groups
}

// set turns spec 2's way to leave a field unset, the zero value, into spec 3's.
func set[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

func each[From, To any](from []From, translate func(From) To) []To {
	var to []To
	for _, item := range from {
		to = append(to, translate(item))
	}
	return to
}

func convert[To ~string](from []string) []To { return each(from, func(s string) To { return To(s) }) }
