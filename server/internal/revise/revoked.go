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
	for _, name := range slices.Sorted(maps.Keys(d.given)) {
		config := d.given[name]
		alone, _ := renderer.Render([]*renderer.Config{config}) // Its mistakes are found in its pools' merges.
		if alone == nil {
			continue
		}
		look := func(where, text string) {
			for _, key := range slices.Sorted(maps.Keys(sshkey.In(text))) {
				if revoked[key] && len(found) < maxFindings {
					found = append(found, &pb.Diagnostic{Severity: pb.Severity_SEVERITY_NOTICE, File: config.File(), Message: fmt.Sprintf(
						"the key %s %s is revoked, so nodes leave it out; drop it from config %s", key, where, name)})
				}
			}
		}
		for _, user := range alone.Spec.GetUsers() {
			look("of user "+user.GetName(), strings.Join(user.GetSshAuthorizedKeys(), "\n"))
		}
		read := func(b *pb.Blob) string {
			if data, given := d.blobs[b.GetDigest()]; given {
				return string(data)
			}
			return string(alone.Contents[b.GetDigest()])
		}
		for _, file := range sshkey.Files(alone.Spec, read) {
			look("in "+file.GetPath(), sshkey.Text(file, read))
		}
	}
	return found
}
