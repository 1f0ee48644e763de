package revoked

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
)

// Drop implements host.KeyFilter. It passes over what a user has made unreadable, or that could stop the very update which drops
// the user's key.
func (f *Filter) Drop(ctx context.Context, before, after host.NamedKeys) (map[string]sshkey.Set, error) {
	s := f.search(f.patient, ctx.Done())
	for _, was := range before.Accounts {
		s.accounts = append(s.accounts, account{was.Name, was.Home, was.ID})
	}
	if s.find(); ctx.Err() != nil {
		return nil, ctx.Err()
	} else if len(s.failures) > 0 {
		f.log.Warn("cannot look everywhere for the keys that the config has dropped", "error", s.failures[0])
	}
	for _, p := range slices.Sorted(maps.Keys(s.found)) {
		dropped := s.dropped(before, after, s.found[p].users...)
		if len(dropped) == 0 {
			continue
		}
		if err := errors.Join(f.dropFrom(p, dropped), ctx.Err()); err != nil {
			return nil, fmt.Errorf("taking out a key that the config has dropped: %w", err)
		}
	}
	byUser := map[string]sshkey.Set{}
	for _, a := range s.accounts {
		if dropped := s.dropped(before, after, a); len(dropped) > 0 {
			byUser[a.name] = dropped
		}
	}
	return byUser, ctx.Err()
}

func (f *Filter) dropFrom(p string, dropped sshkey.Set) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	old, err := f.text(p)
	if err != nil {
		f.log.Warn("cannot look for a key that the config has dropped", "error", err)
		return nil
	}
	_, err = f.edit(p, old, dropped, false)
	return err
}

// dropped returns the keys that one config names for some users, and the next names for none of them.
func (s *search) dropped(before, after host.NamedKeys, users ...account) sshkey.Set {
	gone, still := s.named(before, users), s.named(after, users)
	maps.DeleteFunc(gone, func(key string, _ bool) bool { return still[key] })
	return gone
}

func (s *search) named(keys host.NamedKeys, users []account) sshkey.Set {
	s.mu.Lock()
	patterns := s.patterns
	s.mu.Unlock()
	named := sshkey.Set{}
	for _, user := range users {
		maps.Copy(named, keys.Users[user.name])
		for name, inFile := range keys.Files {
			final, _ := s.follow(name)
			if slices.ContainsFunc(patterns, func(pattern string) bool {
				glob, _ := s.follow(user.expand(pattern))
				matches, _ := path.Match(glob, final)
				return matches && sshkey.Personal(pattern)
			}) {
				maps.Copy(named, inFile)
			}
		}
	}
	return named
}
