package accounts

import (
	"context"
	"errors"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
)

func (a accounts) deleteUser(ctx context.Context, r *record) error {
	row, err := readRow(passwd.Users, r.Name)
	if err != nil {
		return err
	}
	if row != nil {
		u, err := userOf(row)
		if err != nil {
			return err
		}
		// A home that cannot be made may be the very reason for a rollback, so only a stop counts here.
		if a.finishHome(ctx, r) != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if err := errors.Join(a.clearKeys(ctx, u, r, place{}), a.returnKeys(ctx, u, r)); err != nil {
			return err
		}
		r.ID, r.Home = row[passwd.ID], u.home
	}
	if row != nil && !r.Adding && !r.Removing {
		if r.Remnant, err = readRemnant(r.Name); err != nil {
			return err
		}
	}
	r.Keys, r.Places, r.Exclusive = "", nil, false
	if row != nil || r.Adding || r.Removing {
		if err := a.removeUser(ctx, r); err != nil {
			return err
		}
	}
	if err := a.deleteOwnGroup(ctx, r); err != nil {
		return err
	}
	r.OwnGroup, r.FillingHome, r.Former = false, false, nil
	return r.save()
}

// removeUser takes a user out of every file, and leaves all groups standing.
func (a accounts) removeUser(ctx context.Context, r *record) error {
	row, err1 := readRow(passwd.Users, r.Name)
	own, err2 := find(ctx, groupNamed(r.Name))
	err := errors.Join(err1, err2)
	if err == nil && own.local && r.Spared == nil {
		r.Spared, err = describe(ctx, own)
	}
	if err != nil {
		return err
	}
	r.Removing = true
	if err := r.save(); err != nil {
		return err
	}
	if row == nil { // userdel removes this row first, and cannot finish without it.
		err := shadow(ctx, "useradd", r.Name, filesOnly, "--system", "--non-unique", "--uid="+r.ID, "--no-create-home", "--no-user-group")
		if err != nil {
			return err
		}
	}
	if err := evenIfBusy(ctx, "userdel", r.Name); err != nil {
		return err
	}
	if r.Spared != nil {
		group, err := a.recall(own.Account)
		if err != nil {
			return err
		}
		if err := a.setGroup(ctx, group, r.Spared); err != nil {
			return err
		}
	}
	r.Adding, r.Removing, r.Spared = false, false, nil
	return r.save()
}

// deleteOwnGroup removes the group that was made for a user, unless others have come to use it.
func (a accounts) deleteOwnGroup(ctx context.Context, r *record) error {
	row, err1 := readRow(passwd.Groups, r.Name)
	users, err2 := readTable(passwd.Users)
	group, err3 := a.recall(groupNamed(r.Name))
	if err := errors.Join(err1, err2, err3); err != nil || !r.OwnGroup {
		return err
	}
	if row != nil && (row[passwd.Members] != "" || users.Find(passwd.GID, row[passwd.ID]) != nil) {
		return nil
	}
	return deleteGroup(ctx, group)
}
