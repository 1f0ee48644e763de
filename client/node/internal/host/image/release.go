package image

import (
	"context"
	"fmt"
	"regexp"
	"strconv"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
)

var releaseLine = regexp.MustCompile(`Version: '?(\d{4})\.(\d+)`)

// recentOSTree says whether ostree is 2023.8 or later, which has `admin lock-finalization` and `admin set-default`.
func recentOSTree(ctx context.Context) (bool, error) {
	out, err := tool.Run(ctx, "ostree", "--version")
	if err != nil {
		return false, err
	}
	parts := releaseLine.FindStringSubmatch(string(out))
	if parts == nil {
		return false, fmt.Errorf("ostree --version names no version: %q", out)
	}
	year, _ := strconv.Atoi(parts[1]) // The pattern admits only digits.
	release, _ := strconv.Atoi(parts[2])
	return year > 2023 || year == 2023 && release >= 8, nil
}

// liftLocks unlocks the staged deployment without a reboot. Since 2023.8 ostree can hold a lock in the staged
// deployment's own record, besides the lock file, and either one keeps it from booting.
func liftLocks(ctx context.Context, root string) error {
	recent, err := recentOSTree(ctx)
	if err != nil {
		return err
	}
	if recent {
		if _, err := tool.Run(ctx, "ostree", "admin", "lock-finalization", "--unlock"); err != nil {
			return err
		}
	}
	return unlockStaged(root)
}
