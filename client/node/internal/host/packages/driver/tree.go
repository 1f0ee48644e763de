package driver

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// Settings is a private copy, under Root, of a package manager's settings as a tree has them.
type Settings struct {
	Tree host.Tree
	Root string
	// Reference matches a setting that names other files, such as keys. Each of its paths is pointed at a copy if the tree
	// changes that file.
	Reference *regexp.Regexp
}

var absolutePath = regexp.MustCompile(`(^|[\s=,:"]|://)(/[^/\s,\]";][^\s,\]";]*)`)

// Copy copies files. A name that ends in a slash is a directory, whose files are copied.
func (s Settings) Copy(ctx context.Context, names ...string) error {
	for _, name := range names {
		files := []string{name}
		if strings.HasSuffix(name, "/") {
			if err := os.MkdirAll(s.Root+name, 0o700); err != nil {
				return err
			}
			files = s.list(name)
		}
		for _, file := range files {
			text, err := s.Tree.Text(ctx, file)
			if err == nil {
				text, err = s.redirect(ctx, text)
			}
			if err == nil {
				err = s.write(file, text)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (s Settings) list(dir string) (files []string) {
	for _, name := range s.Tree.List(path.Clean(dir)) {
		files = append(files, path.Join(dir, path.Base(name)))
	}
	return files
}

func (s Settings) write(name, text string) error {
	if text == "" {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(s.Root+name), 0o700); err != nil {
		return err
	}
	return os.WriteFile(s.Root+name, []byte(text), 0o600)
}

func (s Settings) redirect(ctx context.Context, text string) (_ string, err error) {
	text = s.Reference.ReplaceAllStringFunc(text, func(setting string) string {
		return absolutePath.ReplaceAllStringFunc(setting, func(found string) string {
			parts := absolutePath.FindStringSubmatch(found)
			name := path.Clean(parts[2])
			changed, failure := s.copyChanged(ctx, name)
			if failure != nil {
				err = failure
			}
			if !changed {
				return found
			}
			return parts[1] + s.Root + "/referenced" + name
		})
	})
	return text, err
}

// copyChanged copies a file, and says whether the tree has it otherwise than the machine. A name with one of dnf's variables
// may stand for any file in its directory.
func (s Settings) copyChanged(ctx context.Context, name string) (changed bool, err error) {
	files := []string{name}
	if strings.Contains(name, "$") {
		files = s.list(path.Dir(name))
	}
	for _, file := range files {
		text, err := s.Tree.Text(ctx, file)
		if err != nil {
			return false, err
		}
		now, _ := Machine{}.Text(ctx, file) // What cannot be read differs.
		changed = changed || text != now
		if err := s.write("/referenced"+file, text); err != nil {
			return false, err
		}
	}
	return changed, nil
}

// Machine is the tree that the machine has now.
type Machine struct{}

// List implements host.Tree.
func (Machine) List(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // A directory that is not there has no names.
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// Text implements host.Tree.
func (Machine) Text(_ context.Context, name string) (string, error) {
	if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
		return disk.ReadText(name)
	}
	return "", nil
}
