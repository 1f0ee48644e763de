package examples_test

import (
	"io/fs"
	"os"
	"slices"
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

func TestButaneAppliesWithoutWarnings(t *testing.T) {
	folder := os.DirFS("butane")
	local := func(root string, _ bool) (files []*pb.LocalFile, err error) {
		err = fs.WalkDir(folder, root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			file := &pb.LocalFile{Path: path, Folder: entry.IsDir()}
			if !entry.IsDir() {
				file.Data, err = fs.ReadFile(folder, path)
			}
			files = append(files, file)
			return err
		})
		return files, err
	}
	data, err := fs.ReadFile(folder, "web.bu")
	if err != nil {
		t.Fatal(err)
	}
	objects, found := renderer.Read([]renderer.File{{Name: "web.bu", Data: data, Local: local}}, renderer.Options{ForApply: true})
	if len(found) > 0 {
		t.Fatal(found.String())
	}
	if paths := objects.Configs[0].Paths(); !slices.Contains(paths, "/etc/sysctl.d/50-web.conf") {
		t.Errorf("the tree is not among %q", paths)
	}
}
