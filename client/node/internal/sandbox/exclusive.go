package sandbox

import (
	"context"
	"errors"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
)

// ownKeysFile, under a user's home, stands for all keys that Lockstep did not set.
const ownKeysFile = ".ssh/authorized_keys"

// setAsideFile exists while a user's keys are exclusive, and has the others.
func setAsideFile(user string) string { return stateDir + "/set-aside-" + user }

func (a accounts) getExclusive(user, home string, settings host.Settings) error {
	aside, err := a.files.Stat(setAsideFile(user))
	if err != nil || aside.Kind == host.Absent {
		return err
	}
	settings[host.Exclusive] = host.Yes
	others, err := a.readKeys(a.final(home, ownKeysFile))
	if others != "" {
		settings[host.OtherKeys] = host.Yes
	}
	return err
}

func (a accounts) writeKeys(file, text string) error {
	return a.files.Keys().Write(file, text, func(text string) error { return a.write(file, text) })
}

func (a accounts) ForgetKeys(_ context.Context, user string, keys sshkey.Set) error {
	aside, err := a.read(setAsideFile(user))
	if err != nil || keys.Strip(aside) == aside {
		return err
	}
	return a.write(setAsideFile(user), keys.Strip(aside))
}

func (a accounts) setExclusive(user, home string, exclusive bool) error {
	file := a.final(home, ownKeysFile)
	aside, err1 := a.read(setAsideFile(user))
	others, err2 := a.readKeys(file)
	err := errors.Join(err1, err2)
	switch {
	case err != nil:
	case exclusive:
		if err = a.write(setAsideFile(user), aside+others); err == nil && others != "" {
			err = a.writeKeys(file, "")
		}
	case aside == "":
		err = a.files.Remove(setAsideFile(user))
	default:
		err = errors.Join(a.writeKeys(file, aside+others), a.files.Remove(setAsideFile(user)))
	}
	return err
}
