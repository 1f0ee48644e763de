package accounts

import (
	"context"
	"fmt"
	"math"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// CheckSSHD says why sshd would not read the keys of a new user whom no Match block is about. It changes nothing.
func CheckSSHD(ctx context.Context, files *host.Files) error {
	u := user{name: nobody, home: "/home/" + nobody, Owner: host.Owner{UID: math.MaxUint32}}
	if defaults, err := userDefaults(ctx, nobody); err == nil {
		u.home = defaults[host.Home]
	}
	d, err := accounts{files: files, onlyLook: true}.locate(ctx, u, &record{}, "")
	switch {
	case err != nil:
		return err
	case d.unknown != nil:
		return fmt.Errorf("sshd cannot say where it reads keys; mend its config: %w", d.unknown)
	}
	return d.unread
}
