package ignition

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

// loader returns a blob's bytes.
type loader = func(*pb.Blob) ([]byte, error)

// leaveOutRevoked takes the revoked keys out of a spec, and returns the loader for its blobs.
func (e *Endpoint) leaveOutRevoked(ctx context.Context, spec *pb.MachineSpec) (loader, error) {
	var revoked sshkey.Set
	err := e.State.Read(ctx, func(f *fleet.Fleet) error {
		if revoked = f.Keys.Revoked; f.AwaitsKeys(time.Now()) {
			return refusal{http.StatusServiceUnavailable, "the store was just restored, and nodes have yet to say which keys were revoked since"}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return stripKeys(spec, revoked, func(b *pb.Blob) ([]byte, error) { return e.Store.Blob(ctx, b.GetDigest()) })
}

func stripKeys(spec *pb.MachineSpec, revoked sshkey.Set, load loader) (_ loader, err error) {
	if len(revoked) == 0 {
		return load, nil
	}
	for _, user := range spec.GetUsers() {
		for i, key := range user.GetSshAuthorizedKeys() {
			user.SshAuthorizedKeys[i] = strings.TrimSuffix(revoked.Strip(key), "\n")
		}
		user.SshAuthorizedKeys = slices.DeleteFunc(user.SshAuthorizedKeys, func(key string) bool { return key == "" })
	}
	inline := func(b *pb.Blob) bool { return b.GetRemote() == nil && b.GetSecret() == "" && b.GetSize() > 0 }
	read := func(b *pb.Blob) string {
		if !inline(b) {
			return ""
		}
		data, failure := load(b)
		err = cmp.Or(err, failure)
		return string(data)
	}
	stripped := map[string][]byte{}
	for _, file := range sshkey.Usual().WithSpec(spec, read).Files(spec) {
		for _, part := range append([]*pb.Blob{file.GetContents()}, file.GetAppends()...) {
			if part.GetRemote() != nil { // Only the machine sees what that holds, so the daemon writes it.
				spec.Files = slices.DeleteFunc(spec.Files, func(other *pb.File) bool { return other == file })
			} else if inline(part) {
				data := []byte(revoked.Strip(read(part)))
				ref := blob.Of(data)
				part.Digest, part.Size, stripped[ref.GetDigest()] = ref.GetDigest(), ref.GetSize(), data
			}
		}
	}
	return func(b *pb.Blob) ([]byte, error) {
		if data, ok := stripped[b.GetDigest()]; ok {
			return data, nil
		}
		return load(b)
	}, err
}
