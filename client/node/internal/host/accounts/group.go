package accounts

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
)

func groupNamed(name string) host.Account { return host.Account{Group: true, Name: name} }

func (accounts) setGroup(ctx context.Context, r *record, settings host.Settings) error {
	found, err := find(ctx, r.Account)
	switch {
	case err != nil:
	case found.row == nil:
		err = addGroup(ctx, r, settings, "")
	case settings[host.ID] != "":
		err = renumberGroup(ctx, r, found, settings[host.ID])
	}
	if hash, given := settings[host.PasswordHash]; err == nil && (given || r.Adding) {
		err = setHash(ctx, r.Account, hash)
	}
	if err != nil {
		return err
	}
	for _, name := range r.Members {
		member, err := find(ctx, host.Account{Name: name})
		if err == nil && member.row != nil {
			err = setMember(ctx, name, r.Name, true)
		}
		if err != nil {
			return err
		}
	}
	r.Adding, r.Removing, r.Members = false, false, nil
	return r.save()
}

// addGroup gives a group the members in its settings. If those name none, a group that is asked for by its old id gets its
// old members.
func addGroup(ctx context.Context, r *record, settings host.Settings, preferred string) (err error) {
	id := settings[host.ID]
	if members, given := settings[host.Members]; given || id != r.ID {
		r.Members = strings.FieldsFunc(members, func(r rune) bool { return r == ',' })
	}
	if id == "" {
		if id, err = chooseID(ctx, r, settings[host.SystemAccount] != "", nil, r.ID, preferred); err != nil {
			return err
		}
	}
	former := *r
	r.ID, r.Adding = id, true
	if err := r.save(); err != nil {
		return err
	}
	err = shadow(ctx, "groupadd", r.Name, "--gid="+id)
	if row, unread := readRow(passwd.Groups, r.Name); row == nil && unread == nil { // The id may be someone else's.
		return errors.Join(err, former.save())
	}
	return err
}

func renumberGroup(ctx context.Context, r *record, found entry, id string) error {
	now := found.row[passwd.ID]
	// groupmod saves the group before the users whose primary group it is. Going back lets it find them again.
	if r.Former != nil && idText(r.Former.GID) != now {
		now = idText(r.Former.GID)
		if err := shadow(ctx, "groupmod", r.Name, "--gid="+now); err != nil {
			return err
		}
	}
	if now != id {
		gid, err := passwd.ParseID(now)
		r.Former = &host.Owner{GID: gid}
		if err := errors.Join(err, r.save()); err != nil {
			return err
		}
		if err := shadow(ctx, "groupmod", r.Name, "--gid="+id); err != nil {
			return err
		}
	}
	r.Former = nil
	return r.save()
}

// copyGroup repeats in /etc/group a group from the OS image or a directory service, so that it can be given members.
func copyGroup(ctx context.Context, name string) error {
	found, err := find(ctx, groupNamed(name))
	if err != nil {
		return err
	} else if found.row == nil {
		return fmt.Errorf("there is no group %s", name)
	}
	return shadow(ctx, "groupadd", name, filesOnly, "--non-unique", "--gid="+found.row[passwd.ID])
}

func deleteGroup(ctx context.Context, r *record) error {
	public, err1 := readRow(passwd.Groups, r.Name)
	secret, err2 := readRow(passwd.GroupShadow, r.Name)
	err := errors.Join(err1, err2)
	switch {
	case err != nil, public == nil && (secret == nil || r.ID == ""):
		return err
	case public == nil: // groupdel was cut short, and cannot finish without the row that it removed first.
		err = shadow(ctx, "groupadd", r.Name, filesOnly, "--non-unique", "--gid="+r.ID)
	case !r.Removing:
		r.ID, r.Members, r.Adding, r.Former = public[passwd.ID], nil, false, nil
		r.Members = append(r.Members, passwd.MembersOf(public)...)
	}
	r.Removing = true
	if err := errors.Join(err, r.save()); err != nil {
		return err
	}
	// Without --force, a user whom someone has since given this primary group would hold a rollback for ever.
	if err := shadow(ctx, "groupdel", r.Name, "--force"); err != nil {
		return err
	}
	r.Removing = false
	return r.save()
}
