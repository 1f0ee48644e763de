package image

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
)

const (
	// transactionPatience is how long a transaction that was found running may go on. Downloading an OS takes minutes.
	transactionPatience = 20 * time.Minute
	transactionPoll     = time.Second
)

// rpmStatus is what `rpm-ostree status --json` prints.
type rpmStatus struct {
	Deployments []rpmDeployment `json:"deployments"`
	// Transaction is empty while rpm-ostreed is idle.
	Transaction []string `json:"transaction"`
	Driver      *struct {
		Name string `json:"driver-name"`
		Unit string `json:"driver-sd-unit"`
	} `json:"update-driver"`
}

type rpmDeployment struct {
	Commit string `json:"checksum"`
	Serial int    `json:"serial"`
	// BaseCommit is set if packages are layered on it.
	BaseCommit string `json:"base-checksum"`
	Booted     bool   `json:"booted"`
	Staged     bool   `json:"staged"`
	// A deployment has either a Refspec or a Reference.
	Refspec   string `json:"origin"`
	Signed    bool   `json:"gpg-enabled"`
	Reference string `json:"container-image-reference"`
	Digest    string `json:"container-image-reference-digest"`
	// Packages has also those that were asked for, but that the image brings itself.
	Packages []string `json:"requested-packages"`
	Removals []string `json:"requested-base-removals"`
}

func readRPMStatus(ctx context.Context) (s rpmStatus, err error) {
	out, err := tool.Run(ctx, "rpm-ostree", "status", "--json")
	if err != nil {
		return s, err
	}
	if err := json.Unmarshal(out, &s); err != nil {
		return s, fmt.Errorf("reading rpm-ostree's status: %w", err)
	}
	if s.booted() < 0 {
		return s, errors.New("rpm-ostree finds no booted deployment")
	}
	return s, nil
}

// idleRPMStatus waits for rpm-ostreed, which runs one transaction at a time and finishes that of a client that was
// killed. It cancels none: the status does not tell ours from an administrator's, and what ours stage is locked.
func idleRPMStatus(ctx context.Context) (rpmStatus, error) {
	for deadline := time.Now().Add(transactionPatience); ; {
		s, err := readRPMStatus(ctx)
		if err != nil || len(s.Transaction) == 0 {
			return s, err
		}
		if time.Now().After(deadline) {
			return s, fmt.Errorf("rpm-ostree has been busy with %q for %s; `rpm-ostree cancel` ends that", s.Transaction[0], transactionPatience)
		}
		if !backoff.Sleep(ctx, transactionPoll) {
			return s, ctx.Err()
		}
	}
}

// booted returns the booted deployment's index.
func (s rpmStatus) booted() int {
	return slices.IndexFunc(s.Deployments, func(d rpmDeployment) bool { return d.Booted })
}

func (d rpmDeployment) id() string { return fmt.Sprintf("%s.%d", d.Commit, d.Serial) }

func (d rpmDeployment) base() string { return cmp.Or(d.BaseCommit, d.Commit) }

func (d rpmDeployment) os() host.Deployment {
	image := pinnedCommit(d.Refspec, d.base())
	if d.Reference != "" {
		image = parseContainerReference(d.Reference).pinned(d.Digest)
	}
	return host.Deployment{Image: image, Extensions: extensionsIn(d.Packages), KernelType: kernelTypeIn(d.Packages)}
}

// rebaseTarget spells an image for `rpm-ostree rebase`, to be checked no less strictly than this deployment was.
func (d rpmDeployment) rebaseTarget(image string) (string, error) {
	name, digest, err := splitPinned(image)
	switch {
	case err != nil:
		return "", err
	case name == noRemote:
		return ":" + digest, nil
	case !strings.Contains(name, "/"):
		return name + ":" + digest, nil
	}
	target := containerReference{check: checkLeniently, transport: fromRegistry, name: host.WithoutTag(image)}
	if d.Reference != "" {
		target.check = parseContainerReference(d.Reference).check
	} else if d.Signed {
		target.check = checkByPolicy
	}
	return target.String(), nil
}

// basePackages lists the names of the packages in the deployment's image.
func (d rpmDeployment) basePackages(ctx context.Context) ([]string, error) {
	out, err := tool.Run(ctx, "rpm-ostree", "db", "list", d.base())
	var names []string
	for line := range strings.Lines(string(out)) {
		// Under a heading, each line is " NAME-VERSION-RELEASE.ARCH".
		if parts := strings.Split(strings.TrimSpace(line), "-"); line[0] == ' ' && len(parts) > 2 {
			names = append(names, strings.Join(parts[:len(parts)-2], "-"))
		}
	}
	return names, err
}
