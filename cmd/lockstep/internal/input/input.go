// Package input finds and reads the files that -f names, and the local files that Butane files name in turn. It looks
// inside a file only to tell whether a folder's file is meant for Lockstep, and what a kustomization changes.
package input

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// The renderer's own limits, checked here so that a wrong path does not fill the memory first.
const (
	limit     = 128 << 20
	fileLimit = 64 << 20
)

const (
	stdinPath = "-"
	stdinName = "<stdin>"
)

// Input is the files of one command.
type Input struct {
	sources  []*source
	filesDir string
	// room is what is left of the limit.
	room int64
	// users has, for each local file that was read, the file that named it.
	users map[likeness][]use
}

// source is a file that was named, or found in a folder.
type source struct {
	path string
	// absolute is the path in the form in which it is compared with what a kustomization lists.
	absolute string
	info     fs.FileInfo
	found    bool
	// skipped says why it is not read.
	skipped string
	data    []byte
	local   map[localKey]*pb.LocalFile
}

// name is for the API, whose strings must be UTF-8, which a file's name need not be.
func (s *source) name() string {
	if s.path == stdinPath {
		return stdinName
	}
	return strings.ToValidUTF8(s.path, "\ufffd")
}

func (s *source) skipUnknown() bool { return s.found && !hasExtension(s.path, ownExtensions) }

// Find returns the files at paths, each once. A path is a file, a folder, or "-" for stdin. Butane's local paths lead
// into filesDir, or if that is empty into their own file's folder.
func Find(paths []string, filesDir string, stdin io.Reader) (*Input, error) {
	if filesDir != "" {
		if info, err := os.Stat(filesDir); err != nil {
			return nil, unreadable("--files-dir "+filesDir, err)
		} else if !info.IsDir() {
			return nil, fmt.Errorf("--files-dir %s is not a folder", filesDir)
		}
	}
	s := search{seen: map[likeness][]fs.FileInfo{}}
	for _, path := range paths {
		if err := s.add(path); err != nil {
			return nil, err
		}
	}
	for _, src := range s.sources {
		var err error
		if src.absolute, err = filepath.Abs(src.path); err != nil {
			return nil, unreadable(src.name(), err)
		}
	}
	in := &Input{sources: s.sources, filesDir: filesDir, room: limit, users: map[likeness][]use{}}
	for _, src := range in.wanted() {
		var err error
		if src.data, err = readAtMost(src.path, stdin, in.room+1); err != nil {
			return nil, unreadable(src.name(), err)
		}
		if in.room -= int64(len(src.data)); in.room < 0 {
			return nil, tooLarge(src.name())
		}
	}
	return in, nil
}

func (in *Input) wanted() []*source {
	return slices.DeleteFunc(slices.Clone(in.sources), func(s *source) bool { return s.skipped != "" })
}

// Read has the renderer read the files. The diagnostics start with one for each file that was skipped.
func (in *Input) Read(opts renderer.Options) (*renderer.Objects, renderer.Diagnostics) {
	objects, found := renderer.Read(in.files(), opts)
	if in.skipLocal() {
		objects, found = renderer.Read(in.files(), opts)
	}
	var skipped renderer.Diagnostics
	for _, src := range in.sources {
		if src.skipped == "" {
			continue
		}
		finding := &pb.Diagnostic{
			Severity: pb.Severity_SEVERITY_NOTICE, File: src.name(), Message: "skipped, as " + src.skipped,
		}
		if src.skipped == isKustomization {
			if refusal := in.checkKustomization(src); refusal != nil {
				finding, objects = refusal, nil
			}
		}
		skipped = append(skipped, finding)
	}
	return objects, append(skipped, found...)
}

func (in *Input) files() []renderer.File {
	var files []renderer.File
	for _, src := range in.wanted() {
		local := func(path string, tree bool) ([]*pb.LocalFile, error) { return in.readLocal(src, path, tree) }
		files = append(files, renderer.File{Name: src.name(), Data: src.data, SkipUnknown: src.skipUnknown(), Local: local})
	}
	return files
}

// Manifests returns what Read read, for the server to read the same.
func (in *Input) Manifests() []*pb.Manifest {
	var manifests []*pb.Manifest
	for _, src := range in.wanted() {
		m := &pb.Manifest{Name: src.name(), Data: src.data, SkipUnknown: src.skipUnknown()}
		origin := sha256.Sum256([]byte(src.absolute))
		m.Origin = origin[:8]
		for _, file := range src.local {
			m.LocalFiles = append(m.LocalFiles, file)
		}
		manifests = append(manifests, m)
	}
	return manifests
}

// Skipped names the files that could have held objects, and were left out because they do not.
func (in *Input) Skipped() (names []string) {
	for _, src := range in.sources {
		if src.skipped == isOther {
			names = append(names, src.name())
		}
	}
	return names
}

func readAtMost(path string, stdin io.Reader, size int64) ([]byte, error) {
	if path == stdinPath {
		return io.ReadAll(io.LimitReader(stdin, size))
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, size))
}

func hasExtension(path string, lists ...[]string) bool {
	return slices.Contains(slices.Concat(lists...), strings.ToLower(filepath.Ext(path)))
}
