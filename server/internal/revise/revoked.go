package revise

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// revokedKeys returns a notice for each revoked key that a given config names. The config is stored as it is, so that the key
// comes back if it is unrevoked. The nodes leave it out.
func (d *draft) revokedKeys(revoked sshkey.Set) (found renderer.Diagnostics) {
	if len(revoked) == 0 {
		return nil
	}
	specs, made := map[string]*pb.MachineSpec{}, map[string][]byte{}
	read := func(b *pb.Blob) string {
		if data, given := d.blobs[b.GetDigest()]; given {
			return string(data)
		}
		return string(made[b.GetDigest()])
	}
	patterns := sshkey.Usual() // One config may set up sshd, and another write the keys.
	for name, config := range d.given {
		if alone, _ := renderer.Render([]*renderer.Config{config}); alone != nil { // Its mistakes are found in its pools' merges.
			maps.Copy(made, alone.Contents)
			specs[name], patterns = alone.Spec, patterns.WithSpec(alone.Spec, read)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		config := d.given[name]
		look := func(where string, keys sshkey.Set) {
			for _, key := range slices.Sorted(maps.Keys(keys)) {
				if revoked[key] && len(found) < maxFindings {
					found = append(found, &pb.Diagnostic{Severity: pb.Severity_SEVERITY_NOTICE, File: config.File(), Message: fmt.Sprintf(
						"the key %s %s is revoked, so nodes leave it out; drop it from config %s", key, where, name)})
				}
			}
		}
		for _, user := range specs[name].GetUsers() {
			look("of user "+user.GetName(), sshkey.In(strings.Join(user.GetSshAuthorizedKeys(), "\n")))
		}
		for _, file := range patterns.Files(specs[name]) {
			look("in "+file.GetPath(), sshkey.In(sshkey.Text(file, read)))
		}
		look("among the values", sshkey.Anywhere(strings.Join(config.AllValues(), "\n")))
	}
	return found
}
