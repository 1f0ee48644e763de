package input

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// search lists the files to read, and adds up their sizes before any is read whole.
type search struct {
	seen    map[likeness][]fs.FileInfo
	sources []*source
	size    int64
}

// likeness narrows down the files that os.SameFile has to compare.
type likeness struct{ size, modified int64 }

func likenessOf(info fs.FileInfo) likeness { return likeness{info.Size(), info.ModTime().UnixNano()} }

func (s *search) add(path string) error {
	if path == stdinPath {
		if !slices.ContainsFunc(s.sources, func(other *source) bool { return other.path == path }) {
			s.sources = append(s.sources, &source{path: path})
		}
		return nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return unreadable(path, err)
	}
	if !info.IsDir() {
		return s.file(&source{path: path, info: info})
	}
	found, err := s.folder(path, info)
	if err == nil && !found {
		return fmt.Errorf("the folder %s has no config or pool; to see why a file is not one, name it with its own -f", path)
	}
	return err
}

func (s *search) file(src *source) error {
	if s.repeated(src.info) {
		return nil
	}
	if s.size += src.info.Size(); s.size > limit {
		return tooLarge(src.path)
	}
	s.sources = append(s.sources, src)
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
		var inside bool
		switch info, statErr := os.Stat(path); {
		case statErr != nil && (hasExtension(path, ownExtensions, dataExtensions) || !errors.Is(statErr, fs.ErrNotExist)):
			err = unreadable(path, statErr)
		case statErr == nil && info.IsDir():
			inside, err = s.folder(path, info)
		case statErr != nil || !info.Mode().IsRegular():
			s.sources = append(s.sources, &source{path: path, skipped: "it is not a regular file"})
		case slices.Contains(kustomizationNames, entry.Name()):
			inside = true
			s.sources = append(s.sources, &source{path: path, info: info, found: true, skipped: isKustomization})
		default:
			src := &source{path: path, info: info, found: true}
			if src.skipped, err = whySkip(path); err == nil && src.skipped == "" {
				inside, err = true, s.file(src)
			} else {
				s.sources = append(s.sources, src)
			}
		}
		if err != nil {
			return false, err
		}
		found = found || inside
	}
	return found, nil
}

func (s *search) repeated(info fs.FileInfo) bool {
	key := likenessOf(info)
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
