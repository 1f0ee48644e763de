package accounts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
)

// destination is where a user's keys go.
type destination struct {
	place
	// unread says why sshd will not use them there, and unknown why it could not be asked.
	unread, unknown error
	pam             bool
}

// locate finds the place for a user's keys under an sshd config, which is the installed one if config is empty. Where there
// is none, they stay at their last place: a key must be revocable, and a rollback possible, whatever state sshd is in.
func (a accounts) locate(ctx context.Context, u user, r *record, config string) (destination, error) {
	d := destination{place: u.place(defaultFile), pam: true}
	if last := len(r.Places) - 1; last >= 0 && r.Places[last].Home == d.Home {
		d.place = r.Places[last]
	}
	var places []place
	s, err := a.askSSHD(ctx, u.name, config)
	if err == nil {
		places, err = s.places(u, func() (sshdConfig, error) { return a.askSSHD(ctx, nobody, config) })
	}
	if err != nil {
		if d.unknown = err; len(r.Places) == 0 { // The keys may be Ignition's, from before Lockstep set any.
			if f, err := a.examine(u, u.place(ignitionFile)); err == nil && f.text != "" {
				d.place = u.place(ignitionFile)
			}
		}
		return d, ctx.Err()
	}
	d.pam = s["usepam"] == "yes"
	var reasons []string
	for _, at := range places {
		f, err := a.examine(u, at)
		if err != nil {
			return d, err
		}
		if s["strictmodes"] == "no" {
			f.refused = nil
		}
		reason := cmp.Or(f.unreachable, f.refused, f.readOnly(), rebuilt(u, at))
		if reason == nil {
			d.place = at
			return d, nil
		}
		reasons = append(reasons, reason.Error())
	}
	if len(reasons) == 0 {
		reasons = []string{s.explain()}
	}
	d.unread = fmt.Errorf("sshd reads its keys from no file that Lockstep can write: %s; change that, or drop the keys from the config",
		strings.Join(reasons, "; "))
	return d, nil
}

// rebuilt says so if another program would drop the keys from a place. Flatcar's makes the file anew from the fragments in
// authorized_keys.d, at boot among other times.
func rebuilt(u user, at place) error {
	if at != u.place(defaultFile) || !tool.Has("update-ssh-keys") {
		return nil
	}
	return fmt.Errorf("update-ssh-keys overwrites %s unless the keys are in %s, which AuthorizedKeysFile does not name", defaultFile, ignitionFile)
}

// otherPlaces lists where keys may have been left, apart from one place. The usual two are there for keys that Ignition
// wrote, or a daemon whose state is lost.
func otherPlaces(u user, r *record, but place) []place {
	all := append(slices.Clone(r.Places), u.place(ignitionFile), u.place(defaultFile))
	return slices.DeleteFunc(all, func(at place) bool { return at.Path == but.Path })
}

// leftovers calls do for each file, other than the one at a place, that has keys of Lockstep's or may hide some.
func (a accounts) leftovers(u user, r *record, but place, do func(place, keyFile) error) error {
	kept, err := a.resolve(but.Path)
	if err != nil {
		return err
	}
	for _, at := range otherPlaces(u, r, but) {
		f, err := a.examine(u, at)
		keys, _ := at.split(f.text, u.name)
		if err == nil && f.path != kept && (keys != "" || f.planted != "" && slices.Contains(r.Places, at)) {
			err = do(at, f)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readKeys returns Lockstep's keys in their place, whether sshd would use them, and whether anything must be put right.
func (a accounts) readKeys(ctx context.Context, u user, r *record) (keys string, usable, astray bool, err error) {
	d, err := a.locate(ctx, u, r, "")
	if err != nil {
		return "", false, false, err
	}
	f, err := a.examine(u, d.place)
	if err != nil {
		return "", false, false, err
	}
	keys, _ = d.split(f.text, u.name)
	usable = d.unread == nil && len(f.loose) == 0
	astray = f.planted != "" || keys != "" && !usable || r.Keys != "" && keys != r.Keys
	err = a.leftovers(u, r, d.place, func(place, keyFile) error { astray = true; return nil })
	// A user can write anything there, and a plan holds only UTF-8.
	return strings.ToValidUTF8(keys, "?"), usable, astray, err
}

// adoptKeys records the keys that a user has from Ignition and where they are, before a change of home or id hides that.
func (a accounts) adoptKeys(ctx context.Context, r *record, replaced bool) error {
	_, u, err := findUser(ctx, r.Account)
	if err == nil && r.Keys == "" && !replaced {
		r.Keys, _, _, err = a.readKeys(ctx, u, r)
	}
	if err != nil || r.Keys == "" && !replaced {
		return err
	}
	return a.leftovers(u, r, place{}, func(at place, _ keyFile) error {
		if !slices.Contains(r.Places, at) {
			r.Places = append(r.Places, at)
		}
		return nil
	})
}

// placeKeys makes the record's keys the user's. The new place is written before the old ones are cleared, so that a kill
// in between locks no one out.
func (a accounts) placeKeys(ctx context.Context, r *record) error {
	found, u, err := findUser(ctx, r.Account)
	if err != nil {
		return err
	}
	d, err := a.locate(ctx, u, r, "")
	if err != nil {
		return err
	}
	r.Places = append(slices.DeleteFunc(r.Places, func(at place) bool { return at == d.place }), d.place)
	if err := r.save(); err != nil {
		return err
	}
	f, err := a.examine(u, d.place)
	if err == nil {
		err = a.putKeys(ctx, u, d.place, f, r.Keys)
	}
	if err != nil {
		return err
	}
	if err := a.clearKeys(ctx, u, r, d.place); err != nil {
		return err
	}
	if r.Places = nil; r.Keys != "" {
		r.Places, err = []place{d.place}, unbar(ctx, found, d)
	}
	return errors.Join(err, r.save())
}

func (a accounts) clearKeys(ctx context.Context, u user, r *record, but place) error {
	return a.leftovers(u, r, but, func(at place, f keyFile) error { return a.putKeys(ctx, u, at, f, "") })
}

func (a accounts) putKeys(ctx context.Context, u user, at place, f keyFile, keys string) (err error) {
	if f.planted != "" {
		if err := a.clearWay(f, at); err != nil {
			return err
		}
		if f, err = a.examine(u, at); err != nil {
			return err
		} else if f.planted != "" {
			return fmt.Errorf("%s was set aside, and something is in the way again", f.planted)
		}
	}
	text := at.merge(f.text, u.name, keys)
	switch {
	case keys == "" && text == f.text:
		return nil
	case f.unreachable != nil:
		return f.unreachable
	}
	return a.writeKeyFile(ctx, u, f, text)
}

func (a accounts) PlaceKeys(ctx context.Context) error {
	records, err := readRecords(a.state)
	if err != nil {
		return err
	}
	var failures []error
	for _, key := range slices.Sorted(maps.Keys(records)) {
		r := records[key]
		if len(r.Places) == 0 {
			continue
		}
		if err := a.followSSHD(ctx, r); err != nil {
			failures = append(failures, fmt.Errorf("the keys of %s: %w", key, err))
		}
	}
	return errors.Join(failures...)
}

// followSSHD leaves alone the keys that are in their place, so that one user's home cannot fail an update about other things.
func (a accounts) followSSHD(ctx context.Context, r *record) error {
	found, err := find(ctx, r.Account)
	if err != nil || found.row == nil {
		return err
	}
	u, err := userOf(found.row)
	if err != nil {
		return err
	}
	d, err := a.locate(ctx, u, r, "")
	if err != nil {
		return err
	} else if slices.Equal(r.Places, []place{d.place}) {
		return unbar(ctx, found, d)
	}
	return a.placeKeys(ctx, r)
}

// unbar respells the lock of an account that has no password, where sshd would take it to bar keys too.
func unbar(ctx context.Context, found entry, d destination) error {
	hash, _, err := readHash(found)
	if err != nil || d.pam || !found.local || !host.Locked(hash) {
		return err
	}
	return setHash(ctx, found.Account, noPassword)
}
