package image

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
)

// An image brings kernel arguments of its own in this directory. Only bootc applies them, and only the difference between two
// images. So a difference that is passed over once is never made up for.
const kargsDir = "/usr/lib/bootc/kargs.d"

var (
	errImageArguments = errors.New("the new image changes " + kargsDir)
	errMixedArguments = fmt.Errorf("%w, which bootc cannot combine with other kernel arguments; "+
		"roll out the image first, and the arguments after it", errImageArguments)
)

// checkNothingLost refuses a pulled image whose own kernel arguments or bound images would be lost. notBootc is why bootc is
// passed over.
func checkNothingLost(ctx context.Context, m manager, s host.System, notBootc string) error {
	all, err := m.deployments(ctx)
	if err != nil {
		return err
	}
	var booted, pulled string
	for _, d := range all {
		if d.booted {
			booted = commitOf(d.id)
		}
		if host.SameImage(d.Image, s.OS.Image) {
			pulled = commitOf(d.id)
		}
	}
	if pulled == "" {
		if pulled, err = pulledRevision(ctx, s.OS.Image); err != nil {
			return err
		}
	}
	switch same, err := sameImageArguments(ctx, booted, pulled); {
	case err != nil || same && notBootc == "":
		return err
	case same:
		return checkBoundImages(ctx, booted, pulled, notBootc)
	case notBootc == "":
		return errMixedArguments
	default:
		return fmt.Errorf("%w, which only bootc applies, and this host needs rpm-ostree because %s; "+
			"leave that directory as the booted image has it, and put the change in kernelArguments", errImageArguments, notBootc)
	}
}

// pulledRevision finds an image in ostree's repository. Its ref is its name with the punctuation escaped, and so ends in the digest.
func pulledRevision(ctx context.Context, image string) (string, error) {
	_, digest, err := splitPinned(image)
	if err != nil || commitName.MatchString(image) {
		return digest, err
	}
	refs, err := tool.Run(ctx, "ostree", "refs")
	if err != nil {
		return "", err
	}
	for ref := range strings.FieldsSeq(string(refs)) {
		if strings.HasPrefix(ref, "ostree/container/image/") && strings.HasSuffix(ref, digest) {
			return ref, nil
		}
	}
	return "", fmt.Errorf("%s was pulled, and `ostree refs` does not list it", image)
}

func sameImageArguments(ctx context.Context, one, other string) (bool, error) {
	first, err := imageArguments(ctx, one)
	if err != nil {
		return false, err
	}
	second, err := imageArguments(ctx, other)
	return reflect.DeepEqual(first, second), err
}

type kargsFile struct {
	Arguments     []string `toml:"kargs"`
	Architectures []string `toml:"match-architectures"`
}

// listedKargsFile is a line of `ostree ls`: the mode of a regular file, its owner, group and size, and its path.
var listedKargsFile = regexp.MustCompile(`(?m)^-[\d ]+ (/.*\.toml)$`)

// listInImage lists a directory under /usr/lib of a commit or a ref. One that is not there is empty.
func listInImage(ctx context.Context, revision, dir string) (string, error) {
	listing, err := tool.Run(ctx, "ostree", "ls", revision, dir)
	if err != nil && strings.Contains(err.Error(), "No such file or directory: /usr/lib") {
		return "", nil
	}
	return string(listing), err
}

// imageArguments reads the files of a commit or a ref, in the order of their names.
func imageArguments(ctx context.Context, revision string) ([]kargsFile, error) {
	listing, err := listInImage(ctx, revision, kargsDir)
	if err != nil {
		return nil, err
	}
	var files []kargsFile
	for _, line := range listedKargsFile.FindAllStringSubmatch(listing, -1) {
		text, err := tool.Run(ctx, "ostree", "cat", revision, line[1])
		if err != nil {
			return nil, err
		}
		var file kargsFile
		if err := toml.Unmarshal(text, &file); err != nil {
			return nil, fmt.Errorf("reading the image's %s: %w", line[1], err)
		}
		files = append(files, file)
	}
	return files, nil
}
