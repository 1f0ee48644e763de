package resource

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// roomForAccounts is more than the host's tools need to write the account files anew.
const roomForAccounts = 1 << 20

// apply goes in the order of the accounts' needs. Deletions come first, since they free names and ids. Then come groups, which
// users need.
func (accounts) apply(ctx context.Context, m Machine, p *Plan) (tasks []func() error) {
	if p.undo {
		tasks = append(tasks, func() error { return m.putAccountFilesBack(ctx, p) })
	} else {
		for _, file := range p.AccountFiles {
			tasks = append(tasks, func() error { return m.Files.Preserve(file) })
		}
	}
	for _, c := range slices.Backward(p.Accounts) {
		if c.After == nil {
			tasks = append(tasks, func() error { return about(c.String(), m.Accounts.Delete(ctx, c.Account)) })
		}
	}
	for _, c := range p.Accounts {
		if c.After != nil {
			tasks = append(tasks, func() error {
				if err := m.freeID(ctx, p, c); err != nil {
					return about(c.String(), err)
				}
				return about(c.String(), m.Accounts.Set(ctx, c.Account, c.After))
			})
		}
	}
	return tasks
}

// freeID moves the account that has a change's id to a spare one, if the plan is going to renumber that account too. Two
// accounts can so trade ids.
func (m Machine) freeID(ctx context.Context, p *Plan, c AccountChange) error {
	if c.After[host.ID] == "" {
		return nil
	}
	found, err := m.Accounts.Holder(ctx, c.Group, c.After[host.ID])
	holder, moves := host.Account{Group: c.Group, Name: found.Name}, false
	var avoid []string
	for _, other := range p.Accounts {
		avoid = append(avoid, other.After[host.ID])
		moves = moves || other.Account == holder && other.After[host.ID] != ""
	}
	if err != nil || !moves || holder == c.Account {
		return err
	}
	spare, err := m.Accounts.Defaults(ctx, holder, false, "", avoid)
	if err != nil {
		return err
	}
	return m.Accounts.Set(ctx, holder, host.Settings{host.ID: spare.ID})
}

// putAccountFilesBack undoes the accounts on a disk that is too full for the host's tools, which then find nothing left to do.
// A file goes back only if all that differs in it is about the plan's accounts, so that no one else's change is lost.
func (m Machine) putAccountFilesBack(ctx context.Context, back *Plan) (err error) {
	var ours []string
	for _, c := range back.Accounts {
		ours = append(ours, strings.Fields(c.Name+" "+c.Before[host.Keys]+" "+c.After[host.Keys])...)
	}
	others := func(text []byte) []string {
		return slices.DeleteFunc(strings.Split(m.Files.Keys().Strip(string(text)), "\n"), func(line string) bool {
			words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(":, ", r) })
			return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(ours, word) })
		})
	}
	for i, file := range back.AccountFiles {
		if room, unknown := m.Files.Room(file, true); unknown != nil || room.Free >= roomForAccounts && !room.Full {
			continue
		}
		for _, c := range back.Accounts { // The host cannot find the keys of a user who is gone.
			if i == 0 && c.After == nil && c.Before[host.Keys] != "" {
				if user, _ := m.Accounts.Find(ctx, c.Account); user.Name != "" {
					err = errors.Join(err, m.Accounts.Set(ctx, c.Account, host.Settings{host.Keys: ""}))
				}
			}
		}
		was, _ := m.Files.Read(m.Files.Preserved(file))
		if now, unread := m.Files.Read(file); unread == nil && slices.Equal(others(was), others(now)) {
			err = errors.Join(err, m.putBack(file))
		}
	}
	return err
}
