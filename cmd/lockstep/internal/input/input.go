// Package input finds and reads the files that -f names. It does not look inside them.
package input

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/renderer"
)

// limit is the renderer's own, checked here so that a wrong path does not fill the memory first.
const limit = 256 << 20

const (
	stdinPath = "-"
	stdinName = "<stdin>"
)

var extensions = []string{".yaml", ".yml", ".json"}

// Read returns the files at paths, each once. A path is a file, a folder, or "-" for stdin.
// It calls skipped for each file in a folder that it leaves out, unless that is hidden.
func Read(paths []string, stdin io.Reader, skipped func(path string)) ([]renderer.File, error) {
	s := search{skipped: skipped, seen: map[likeness][]fs.FileInfo{}}
	for _, path := range paths {
		if err := s.add(path); err != nil {
			return nil, err
		}
	}
	files := make([]renderer.File, 0, len(s.paths))
	room := int64(limit)
	for _, path := range s.paths {
		name := path
		if path == stdinPath {
			name = stdinName
		}
		data, err := readAtMost(path, stdin, room+1)
		if err != nil {
			return nil, unreadable(name, err)
		}
		if room -= int64(len(data)); room < 0 {
			return nil, tooLarge(name)
		}
		// The API's strings must be UTF-8, which a file's name need not be.
		files = append(files, renderer.File{Name: strings.ToValidUTF8(name, "\ufffd"), Data: data})
	}
	return files, nil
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

// search lists the files to read, and adds up their sizes before any is opened.
type search struct {
	skipped func(path string)
	seen    map[likeness][]fs.FileInfo
	paths   []string
	size    int64
}

// likeness narrows down the files that os.SameFile has to compare.
type likeness struct{ size, modified int64 }

func (s *search) add(path string) error {
	if path == stdinPath {
		if !slices.Contains(s.paths, path) {
			s.paths = append(s.paths, path)
		}
		return nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return unreadable(path, err)
	}
	if !info.IsDir() {
		return s.file(path, info)
	}
	found, err := s.folder(path, info)
	if err == nil && !found {
		return fmt.Errorf("the folder %s has no .yaml, .yml or .json file; name any other file with its own -f", path)
	}
	return err
}

func (s *search) file(path string, info fs.FileInfo) error {
	if s.repeated(info) {
		return nil
	}
	if s.size += info.Size(); s.size > limit {
		return tooLarge(path)
	}
	s.paths = append(s.paths, path)
	return nil
}

// folder follows links, since a mounted ConfigMap consists of them. It reports false only if it is sure that there is
// nothing to read.
func (s *search) folder(dir string, info fs.FileInfo) (found bool, err error) {
	if s.repeated(info) {
		return true, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return false, unreadable(dir, err)
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		// filepath.Join would cancel a ".." against a link before it, and name another folder.
		path := strings.TrimSuffix(dir, string(filepath.Separator)) + string(filepath.Separator) + entry.Name()
		wanted := slices.Contains(extensions, strings.ToLower(filepath.Ext(path)))
		var inside bool
		switch info, statErr := os.Stat(path); {
		case statErr != nil && (wanted || !errors.Is(statErr, fs.ErrNotExist)):
			err = unreadable(path, statErr)
		case statErr == nil && info.IsDir():
			inside, err = s.folder(path, info)
		case wanted && info.Mode().IsRegular():
			inside, err = true, s.file(path, info)
		default:
			s.skipped(path)
		}
		if err != nil {
			return false, err
		}
		found = found || inside
	}
	return found, nil
}

func (s *search) repeated(info fs.FileInfo) bool {
	key := likeness{info.Size(), info.ModTime().UnixNano()}
	if slices.ContainsFunc(s.seen[key], func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
		return true
	}
	s.seen[key] = append(s.seen[key], info)
	return false
}

func unreadable(name string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return fmt.Errorf("cannot read %s: %w", name, err)
}

func tooLarge(name string) error {
	return fmt.Errorf("with %s, the input is larger than the limit of %d MiB; give it in parts", name, limit>>20)
}
