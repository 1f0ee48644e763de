package image

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
)

// plain is ostree with nothing on top. Its images are commits, and are named REMOTE@sha256:COMMIT.
type plain struct{ root string }

// noRemote stands in an image's name for the machine's own repository.
const noRemote = "local"

var (
	statusLine = regexp.MustCompile(`^([* ]) \S+ (([0-9a-f]{64})\.\d+)( .*)?$`)
	originLine = regexp.MustCompile(`^\s+origin refspec: ([^:\s]+):`)
	commitName = regexp.MustCompile(`^(\w[\w.-]*)@sha256:([0-9a-f]{64})$`)
)

func (plain) deployments(ctx context.Context) ([]deployment, error) {
	out, err := tool.Run(ctx, "ostree", "admin", "status")
	var all []deployment
	for line := range strings.SplitSeq(string(out), "\n") {
		if m := statusLine.FindStringSubmatch(line); m != nil {
			staged := strings.Contains(m[4], "(staged)") || strings.Contains(m[4], "(finalization locked)")
			all = append(all, deployment{id: m[2], Deployment: host.Deployment{Image: noRemote + "@sha256:" + m[3]}, booted: m[1] == "*", staged: staged})
		} else if m := originLine.FindStringSubmatch(line); m != nil && len(all) > 0 {
			last := &all[len(all)-1]
			last.Image = m[1] + strings.TrimPrefix(last.Image, noRemote)
		}
	}
	return all, err
}

func refspec(image string) (remote, commit string, err error) {
	m := commitName.FindStringSubmatch(image)
	if m == nil {
		return "", "", fmt.Errorf("this machine has plain ostree, which cannot boot the container image %s; name a commit as REMOTE@sha256:COMMIT", image)
	}
	return m[1], m[2], nil
}

func (plain) pull(ctx context.Context, want host.Deployment) error {
	if len(want.Extensions) > 0 || want.KernelType != "" {
		return errors.New("extensions and kernelType need rpm-ostree, and this machine has plain ostree; build them into the commit")
	}
	remote, commit, err := refspec(want.Image)
	if err != nil {
		return err
	}
	if remote == noRemote {
		_, err = tool.Run(ctx, "ostree", "ls", commit, "/usr")
		return err
	}
	if _, err = tool.Run(ctx, "ostree", "pull", remote, commit); err != nil {
		return err
	}
	// With no ref to it, the next clean-up would delete the commit.
	_, err = tool.Run(ctx, "ostree", "refs", "--force", "--create=lockstep/pulled", commit)
	return err
}

func (p plain) stage(ctx context.Context, want *host.Deployment, arguments []string) error {
	command := []string{"admin", "deploy", "--stage"}
	if arguments != nil {
		command = append(append(command, "--karg-none"), flagEach("--karg-append=", arguments)...)
	}
	if want == nil { // The booted commit again, following whatever it follows now.
		dir, err := bootedDir(p.root)
		if err != nil {
			return err
		}
		command = append(command, "--origin-file="+dir+".origin", commitOf(dir))
	} else if remote, commit, err := refspec(want.Image); err != nil {
		return err
	} else if remote == noRemote {
		command = append(command, commit)
	} else {
		command = append(command, remote+":"+commit)
	}
	if err := lockStaged(p.root); err != nil {
		return err
	}
	_, err := tool.Run(ctx, "ostree", command...)
	return errors.Join(err, lockStaged(p.root))
}

func (p plain) unlock(context.Context) error { return unlockStaged(p.root) }

func (p plain) discard(ctx context.Context) error {
	all, err := p.deployments(ctx)
	if err == nil && len(all) > 0 && all[0].staged {
		_, err = tool.Run(ctx, "ostree", "admin", "undeploy", "0")
	}
	if err != nil {
		return err
	}
	return unlockStaged(p.root)
}

// prefer removes those that come first, since older releases of ostree cannot change the order.
func (p plain) prefer(ctx context.Context, id string) error {
	all, err := p.deployments(ctx)
	at := slices.IndexFunc(all, func(d deployment) bool { return d.id == id })
	if err == nil && (at < 0 || slices.ContainsFunc(all[:at], func(d deployment) bool { return d.booted })) {
		return errNoRollback
	}
	for ; err == nil && at > 0; at-- {
		_, err = tool.Run(ctx, "ostree", "admin", "undeploy", strconv.Itoa(at-1))
	}
	return err
}
