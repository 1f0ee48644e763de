package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

const (
	repositoryFile = "etc/yum.repos.d/lockstep-extensions.repo"
	// repositoryDirectory is on disk, so that a repositoryFile that a power cut left behind still points at something.
	repositoryDirectory = "var/cache/lockstep/extensions"
	extensionsContainer = "lockstep-extensions"
	// The packages need no signatures, since their image is pinned by digest. The next image is unpacked at the same
	// path, so its metadata must not be cached.
	repositoryFormat = `[lockstep-extensions]
name=Lockstep extensions
baseurl=file://%s
enabled=1
gpgcheck=0
metadata_expire=1
skip_if_unavailable=False
`
)

func needsExtensionsImage(want host.Deployment) bool {
	return want.ExtensionsImage != "" && (len(want.Extensions) > 0 || want.KernelType != "")
}

// withRepository runs do while the packages of the extensions image, if one is needed, are a repository of the host's.
func withRepository(ctx context.Context, root string, want host.Deployment, do func() error) (err error) {
	if err := removeRepository(root); err != nil {
		return err
	}
	if needsExtensionsImage(want) {
		defer func() { err = errors.Join(err, removeRepository(root)) }()
		if err := addRepository(ctx, root, want.ExtensionsImage); err != nil {
			return fmt.Errorf("unpacking the extensions image: %w", err)
		}
	}
	return do()
}

func removeRepository(root string) error {
	for _, name := range []string{repositoryFile, repositoryDirectory} {
		if err := os.RemoveAll(filepath.Join(root, name)); err != nil {
			return err
		}
	}
	return nil
}

func addRepository(ctx context.Context, root, image string) error {
	if _, _, err := splitPinned(image); err != nil {
		return err
	}
	if _, absent := tool.Run(ctx, "podman", "image", "exists", image); absent != nil {
		pull := append([]string{"pull", "--quiet"}, ostreeCredentials(root)...)
		if _, err := tool.Run(ctx, "podman", append(pull, image)...); err != nil {
			return err
		}
	}
	file, directory := filepath.Join(root, repositoryFile), filepath.Join(root, repositoryDirectory)
	for _, name := range []string{file, directory} {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
	}
	for _, command := range [][]string{
		// The container never starts, but podman wants a command, and the image may name none.
		{"create", "--replace", "--name=" + extensionsContainer, "--network=none", "--pull=never", image, "true"},
		{"cp", extensionsContainer + ":/usr/share/rpm-ostree/extensions", directory},
		{"rm", extensionsContainer},
	} {
		if _, err := tool.Run(ctx, "podman", command...); err != nil {
			return err
		}
	}
	if err := disk.Write(file, fmt.Appendf(nil, repositoryFormat, directory), 0o644); err != nil {
		return err
	}
	return tool.Relabel(ctx, file)
}

// ostreeCredentials makes podman log in as the OS image's pull does.
func ostreeCredentials(root string) []string {
	for _, directory := range []string{"run", "etc", "usr/lib"} {
		file := filepath.Join(root, directory, "ostree/auth.json")
		if _, err := os.Stat(file); err == nil {
			return []string{"--authfile=" + file}
		}
	}
	return nil
}
