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
	"syscall"
	"unicode/utf8"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// entryCost is what a local file counts for beside its bytes, which bounds a tree of empty files too.
const entryCost = 1 << 10

// localKey tells a link in a tree from the file that it leads to.
type localKey struct {
	path string
	link bool
}

type use struct {
	info fs.FileInfo
	by   *source
}

// readLocal is the renderer's File.Local. Neither ".." nor a link leads out of the folder.
func (in *Input) readLocal(src *source, path string, tree bool) ([]*pb.LocalFile, error) {
	dir := in.filesDir
	if dir == "" {
		if src.info == nil || !src.info.Mode().IsRegular() {
			return nil, errors.New("a pipe has no folder; pass --files-dir")
		}
		dir, _ = filepath.Split(src.path) // filepath.Dir would cancel a ".." against a link before it.
		dir += "."
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, explain(dir, path, err)
	}
	defer func() { _ = root.Close() }()
	if src.local == nil {
		src.local = map[localKey]*pb.LocalFile{}
	}
	var files []*pb.LocalFile
	add := func(path string, link bool) error {
		file, err := in.localFile(src, root, localKey{path, link})
		if err != nil {
			return explain(dir, path, err)
		}
		files = append(files, file)
		return nil
	}
	if err := add(path, false); err != nil || !tree || !files[0].GetFolder() {
		return files, err
	}
	err = fs.WalkDir(root.FS(), path, func(below string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return explain(dir, below, err)
		case below == path:
			return nil
		}
		return add(below, entry.Type() == fs.ModeSymlink)
	})
	slices.SortFunc(files[1:], func(a, b *pb.LocalFile) int { return strings.Compare(a.GetPath(), b.GetPath()) })
	return files, err
}

// localFile reads an entry once for each file that names it.
func (in *Input) localFile(src *source, root *os.Root, key localKey) (*pb.LocalFile, error) {
	if file := src.local[key]; file != nil {
		return file, nil
	}
	file := &pb.LocalFile{Path: key.path}
	var err error
	if key.link {
		file.Link, err = root.Readlink(key.path)
	} else {
		err = in.fill(file, src, root)
	}
	switch in.room -= entryCost; {
	case err != nil:
		return nil, err
	case in.room < 0:
		return nil, ErrTooLarge
	case !utf8.ValidString(file.GetPath() + file.GetLink()):
		return nil, errors.New("its name is not UTF-8; rename it")
	}
	src.local[key] = file
	return file, nil
}

// ErrTooLarge is the answer for each local file that the input has no room for.
var ErrTooLarge = fmt.Errorf("with it, the input is larger than the limit of %d MiB; give it in parts", limit>>20)

func (in *Input) fill(file *pb.LocalFile, src *source, root *os.Root) error {
	// Without O_NONBLOCK, opening a named pipe would wait for ever.
	f, err := root.OpenFile(file.GetPath(), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		file.Folder = true
		return nil
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file, a folder or a link; remove it")
	case info.Size() > fileLimit:
		return fmt.Errorf("it is larger than the limit of %d MiB a file; give it as a URL, or ship it in the OS image", fileLimit>>20)
	case info.Size() > in.room:
		return ErrTooLarge
	}
	file.Executable, file.Data = info.Mode()&0o111 != 0, make([]byte, info.Size())
	in.room -= info.Size()
	in.users[likenessOf(info)] = append(in.users[likenessOf(info)], use{info, src})
	_, err = io.ReadFull(f, file.Data)
	return err
}

func explain(dir, path string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	switch place := filepath.Join(dir, path); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("there is no %s; correct the path, or pass --files-dir", place)
	case strings.Contains(err.Error(), "escapes from parent"): // Package os has no name for this error.
		return fmt.Errorf("%s is reached through a link that is absolute or leaves the folder; copy it in, or pass a wider --files-dir", place)
	default:
		return fmt.Errorf("%s: %w", place, err)
	}
}

// skipLocal skips the files of a folder that are part of another, and reports whether any of them had been read.
func (in *Input) skipLocal() (again bool) {
	for _, src := range in.sources {
		if !src.found {
			continue
		}
		for _, u := range in.users[likenessOf(src.info)] {
			// Two files whose trees hold each other must not both go.
			if u.by != src && u.by.skipped == "" && len(src.local) == 0 && os.SameFile(u.info, src.info) {
				again = again || src.skipped == ""
				src.skipped = "it is a local file of " + u.by.name()
				break
			}
		}
	}
	return again
}
