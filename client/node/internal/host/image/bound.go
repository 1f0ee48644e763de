package image

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
)

// An image names container images that must be on the disk before it boots, with links here to Quadlet's files. Only bootc
// pulls them.
const boundDir = "/usr/lib/bootc/bound-images.d"

var (
	errBoundImages = errors.New("the new image adds to " + boundDir)

	// listedLink is a line of `ostree ls` for a link: its path, and its target.
	listedLink   = regexp.MustCompile(`(?m)^l[\d ]+ (/.*\.(?:image|container)) -> (.*)$`)
	quadletImage = regexp.MustCompile(`(?m)^[ \t]*Image[ \t]*=[ \t]*(\S+)`)
)

// checkBoundImages refuses a revision that binds an image which the booted one does not. notBootc is why bootc is passed over.
func checkBoundImages(ctx context.Context, booted, pulled, notBootc string) error {
	wanted, err := boundImages(ctx, pulled)
	if err != nil || len(wanted) == 0 {
		return err
	}
	had, err := boundImages(ctx, booted)
	if added := notAmong(wanted, had); err == nil && len(added) > 0 {
		return fmt.Errorf("%w (%s), which only bootc pulls, and this host needs rpm-ostree because %s; "+
			"take the links out of that directory, and let the units pull their images", errBoundImages, strings.Join(added, ", "), notBootc)
	}
	return err
}

func boundImages(ctx context.Context, revision string) (images []string, err error) {
	listing, err := listInImage(ctx, revision, boundDir)
	if err != nil {
		return nil, err
	}
	for _, link := range listedLink.FindAllStringSubmatch(listing, -1) {
		file := link[2]
		if !path.IsAbs(file) {
			file = path.Join(boundDir, file)
		}
		if strings.HasPrefix(file, "/etc/") { // A commit has that under /usr.
			file = "/usr" + file
		}
		text, err := tool.Run(ctx, "ostree", "cat", revision, file)
		if err != nil {
			return nil, fmt.Errorf("reading the image's %s: %w", link[1], err)
		}
		for _, line := range quadletImage.FindAllSubmatch(text, -1) {
			images = append(images, string(line[1]))
		}
	}
	return images, nil
}
