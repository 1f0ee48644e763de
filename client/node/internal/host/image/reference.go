package image

import (
	"fmt"
	"regexp"
	"strings"
)

// How ostree is told to check a container image. Each is followed by a transport and a name.
const (
	// checkLeniently obeys /etc/containers/policy.json, even one that accepts anything.
	checkLeniently = "ostree-unverified-image:"
	// checkByPolicy obeys it too, and refuses one that accepts anything by default.
	checkByPolicy = "ostree-image-signed:"
	// checkByRemote is followed by the ostree remote whose keys must have signed the image's commit.
	checkByRemote = "ostree-remote-image:"

	fromRegistry = "docker://"
)

var pinnedName = regexp.MustCompile(`^([\w\[][\w.:/\[\]-]*)@sha256:([0-9a-f]{64})$`)

// splitPinned takes NAME@sha256:DIGEST apart. What it accepts cannot be taken for a flag.
func splitPinned(image string) (name, digest string, err error) {
	parts := pinnedName.FindStringSubmatch(image)
	if parts == nil {
		return "", "", fmt.Errorf("%q is not an image that can be pulled; write REGISTRY/NAME@sha256:DIGEST", image)
	}
	return parts[1], parts[2], nil
}

// containerReference is the origin of a deployment that came from a container image.
type containerReference struct{ check, transport, name string }

func parseContainerReference(reference string) containerReference {
	scheme, rest, _ := strings.Cut(reference, ":")
	r := containerReference{check: scheme + ":", transport: fromRegistry}
	switch scheme {
	case "ostree-unverified-registry":
		r.check = checkLeniently
	case "ostree-remote-registry", "ostree-remote-image":
		var remote string
		remote, rest, _ = strings.Cut(rest, ":")
		r.check = checkByRemote + remote + ":"
	}
	name, docker := strings.CutPrefix(rest, fromRegistry)
	if !docker && !strings.HasSuffix(scheme, "-registry") {
		r.transport, name, _ = strings.Cut(rest, ":")
		r.transport += ":"
	}
	r.name = name
	return r
}

func (r containerReference) String() string { return r.check + r.transport + r.name }

// pinned returns NAME@sha256:DIGEST. A name that has a digest stays as it was written: if that is a manifest list's,
// the tool reports the digest of the manifest for this architecture, which no config names.
func (r containerReference) pinned(reported string) string {
	name := r.name
	if strings.Contains(name, "@") {
		return name
	}
	if tag := strings.LastIndex(name, ":"); tag > strings.LastIndex(name, "/") {
		name = name[:tag]
	}
	return name + "@" + reported
}

// pinnedCommit names the OS of a deployment whose origin is an ostree refspec.
func pinnedCommit(refspec, commit string) string {
	remote, _, ok := strings.Cut(refspec, ":")
	if !ok || remote == "" {
		remote = noRemote
	}
	return remote + "@sha256:" + commit
}
