package tool

import (
	"context"
	"os"
	"strings"
)

// SELinux says whether the kernel runs with SELinux, enforcing or not.
func SELinux() bool {
	_, err := os.Stat("/sys/fs/selinux/enforce")
	return err == nil
}

// Relabel gives paths the labels that the SELinux policy has for them. It passes over those that are not there.
func Relabel(ctx context.Context, paths ...string) error {
	if len(paths) == 0 || !SELinux() {
		return nil
	}
	return restorecon(ctx, paths)
}

// LabelLike gives a directory, and all that is in it, the label of another path.
func LabelLike(ctx context.Context, model, dir string) error {
	if !SELinux() {
		return nil
	}
	_, err := Run(ctx, "chcon", "--recursive", "--reference="+model, dir)
	return err
}

func restorecon(ctx context.Context, paths []string) error {
	list := strings.NewReader(strings.Join(paths, "\x00") + "\x00")
	_, err := Command{Name: "restorecon", Args: []string{"-i", "-0", "-f", "-"}, Stdin: list}.Run(ctx)
	return err
}
