package butane

import (
	"fmt"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

func (t *translator) grub(users []grubUser, v manifest.Value) {
	if len(users) == 0 {
		return
	}
	var names []string
	var passwords strings.Builder
	for i, u := range users {
		at := v.Index(i)
		if !isGrubWord(u.Name) {
			at.Get("name").Errorf("the name is missing, or GRUB would not read it as one word; write one with no spaces, quotes or \";\"")
		}
		// A line break at the end, which a YAML block leaves, does no harm.
		if !isGrubWord(strings.TrimSpace(u.PasswordHash)) || strings.HasPrefix(u.PasswordHash, "\n") {
			at.Get("passwordHash").Errorf("the hash is missing, or is not one word; write the one that grub2-mkpasswd-pbkdf2 prints")
		} else if !strings.HasPrefix(u.PasswordHash, "grub.pbkdf2.") {
			at.Get("passwordHash").Warnf("GRUB takes only a hash that starts with grub.pbkdf2; make one with grub2-mkpasswd-pbkdf2")
		}
		names = append(names, u.Name)
		fmt.Fprintf(&passwords, "password_pbkdf2 %s %s\n", u.Name, u.PasswordHash)
	}
	text := header + "\nset superusers=\"" + strings.Join(names, " ") + "\"\n" + passwords.String()

	file := types.File{Node: types.Node{Path: "/boot/grub2/user.cfg"}}
	file.Append = []types.Resource{{Source: new(content.DataURL([]byte(text)))}}
	var files list[types.File]
	files.add(file, v.Whole())
	t.files.underlay(files, func(merged, own types.File, generatedAt, at manifest.Value) manifest.Value {
		return at.With("append", mergedItems(merged.Append, own.Append, generatedAt, at.Get("append")))
	})

	// Ignition writes only to the filesystems that it is told to mount.
	var filesystems list[types.Filesystem]
	filesystems.add(types.Filesystem{Device: "/dev/disk/by-label/boot", Format: new("ext4"), Path: new("/boot")}, v.Whole())
	t.filesystems.underlay(filesystems, nil)
}

func isGrubWord(s string) bool {
	return s != "" && !ignition.HasControl(s) && !strings.ContainsAny(s, ` "';`)
}
