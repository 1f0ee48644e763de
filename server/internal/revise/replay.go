package revise

import (
	"errors"
	"slices"
	"strings"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// replayPins answers from what the client found, since the server fetches nothing.
func replayPins(pins []*pb.Pin) func(renderer.Reference) (*pb.Pin, error) {
	type key struct {
		kind      pb.PinKind
		reference string
	}
	found := make(map[key]*pb.Pin, len(pins))
	for _, pin := range pins {
		found[key{pin.GetKind(), pin.GetReference()}] = pin
	}
	return func(ref renderer.Reference) (*pb.Pin, error) { return found[key{ref.Kind, ref.Name}], nil }
}

// replayLocal answers from the local files that came with a manifest, and never from the server's disk.
func replayLocal(files []*pb.LocalFile) func(string, bool) ([]*pb.LocalFile, error) {
	files = slices.SortedFunc(slices.Values(files), func(a, b *pb.LocalFile) int { return strings.Compare(a.GetPath(), b.GetPath()) })
	from := func(path string) int {
		i, _ := slices.BinarySearchFunc(files, path, func(f *pb.LocalFile, path string) int { return strings.Compare(f.GetPath(), path) })
		return i
	}
	return func(path string, tree bool) ([]*pb.LocalFile, error) {
		// A link is sent twice if a tree has it and another field follows it.
		same := slices.DeleteFunc(slices.Clone(files[from(path):from(path+"\x00")]), func(f *pb.LocalFile) bool { return f.GetLink() != "" })
		if len(same) == 0 {
			return nil, errors.New("the request does not have it; add it to the manifest's localFiles, or use `lockstep apply`")
		}
		if !tree {
			return same[:1], nil
		}
		below := files[from(path+"/"):from(path+"0")] // "0" follows "/".
		if path == "." {
			below = files
		}
		found, links := same[:1], map[string]bool{}
		for _, f := range below {
			links[f.GetPath()] = links[f.GetPath()] || f.GetLink() != ""
		}
		for _, f := range below {
			if f.GetPath() != path && !throughLink(f, path, links) {
				found = append(found, f)
			}
		}
		return found, nil
	}
}

// throughLink reports whether a file was reached by following one of a tree's links, and so is not part of the tree.
func throughLink(f *pb.LocalFile, top string, links map[string]bool) bool {
	path := f.GetPath()
	if links[path] && f.GetLink() == "" {
		return true
	}
	for i := strings.LastIndexByte(path, '/'); i > 0 && path[:i] != top; i = strings.LastIndexByte(path, '/') {
		if path = path[:i]; links[path] {
			return true
		}
	}
	return false
}
