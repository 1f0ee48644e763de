package image

// Follows podman's manual pages, and the use that MCO's pkg/daemon/update.go makes of it.

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var podmanStandIn = map[string]standInCommand{
	"image exists": {operands: 1, run: (*world).podmanHas},
	"pull": {"--quiet --authfile=", 1, func(w *world, c call) error {
		image := c.operands[0]
		if _, known := w.Registry[image]; !known || w.Offline {
			return errors.New("cannot pull that")
		}
		w.PodmanImages, w.Downloads = append(w.PodmanImages, image), append(w.Downloads, image)
		return nil
	}},
	"create": {"--replace --name= --network= --pull=", 2, func(w *world, c call) error {
		if w.Container != "" && !c.has("--replace") {
			return errors.New("the name is in use")
		}
		if err := w.podmanHas(c); err != nil {
			return err
		}
		w.Container = c.value("--name") + " " + c.operands[0]
		return nil
	}},
	"cp": {operands: 2, run: func(w *world, c call) error {
		name, image, _ := strings.Cut(w.Container, " ")
		if c.operands[0] != name+":/usr/share/rpm-ostree/extensions" {
			return errors.New("no such container or path")
		}
		to := c.operands[1]
		if _, err := os.Stat(to); err == nil {
			to = filepath.Join(to, "extensions")
		}
		return errors.Join(os.Mkdir(to, 0o755), os.WriteFile(filepath.Join(to, "repodata"), []byte(image), 0o644))
	}},
	"rm": {operands: 1, run: func(w *world, c call) error {
		if !strings.HasPrefix(w.Container, c.operands[0]+" ") {
			return errors.New("no such container")
		}
		w.Container = ""
		return nil
	}},
	"rmi": {operands: 1, run: func(w *world, c call) error {
		err := w.podmanHas(c)
		w.PodmanImages = notAmong(w.PodmanImages, c.operands)
		return err
	}},
}

func (w *world) podmanHas(c call) error {
	if !slices.Contains(w.PodmanImages, c.operands[0]) {
		return errors.New("no such image")
	}
	return nil
}

// extensionsRepository returns the image whose packages a file in /etc/yum.repos.d offers, if there is one.
func (w *world) extensionsRepository() (string, error) {
	files, err := filepath.Glob(w.path("etc/yum.repos.d/*.repo"))
	if len(files) == 0 {
		return "", err
	}
	content, err := os.ReadFile(files[0])
	if err != nil {
		return "", err
	}
	_, directory, _ := strings.Cut(string(content), "\nbaseurl=file://")
	directory, _, _ = strings.Cut(directory, "\n")
	image, err := os.ReadFile(filepath.Join(directory, "repodata"))
	return string(image), err
}
