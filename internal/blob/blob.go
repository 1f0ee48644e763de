// Package blob names bytes by their content, the same way on server and node. It does no I/O.
package blob

import (
	"crypto/sha256"
	"encoding/hex"
	"iter"
	"strings"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Of names some bytes.
func Of(data []byte) *pb.Blob {
	sum := sha256.Sum256(data)
	return &pb.Blob{Digest: hex.EncodeToString(sum[:]), Size: int64(len(data))}
}

// Valid says whether s has the form of a digest, and so is safe as a file name.
func Valid(s string) bool {
	return len(s) == 2*sha256.Size && strings.Trim(s, "0123456789abcdef") == ""
}

// Needed lists the blobs that a running machine needs from the server for a spec, each once. Remote contents and
// secrets are not among them.
func Needed(spec *pb.MachineSpec) []*pb.Blob {
	var blobs []*pb.Blob
	seen := map[string]bool{}
	add := func(candidates ...*pb.Blob) {
		for _, b := range candidates {
			if b != nil && b.GetRemote() == nil && b.GetSecret() == "" && !seen[b.GetDigest()] {
				seen[b.GetDigest()] = true
				blobs = append(blobs, b)
			}
		}
	}
	for _, file := range spec.GetFiles() {
		add(file.GetContents())
		add(file.GetAppends()...)
	}
	for _, unit := range spec.GetUnits() {
		add(unit.GetContents())
		for _, dropin := range unit.GetDropins() {
			add(dropin.GetContents())
		}
	}
	return blobs
}

// Remotes yields the contents and appends of a spec that a node downloads itself, each with the path of its file.
func Remotes(spec *pb.MachineSpec) iter.Seq2[string, *pb.Blob] {
	return func(yield func(string, *pb.Blob) bool) {
		for _, file := range spec.GetFiles() {
			for _, b := range append([]*pb.Blob{file.GetContents()}, file.GetAppends()...) {
				if b.GetRemote() != nil && !yield(file.GetPath(), b) {
					return
				}
			}
		}
	}
}
