package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

// admitAccounts asks the host about every account that changes, and every user whose keys sshd must go on reading.
func (p *planner) admitAccounts(ctx context.Context) error {
	proposals := map[string]host.Proposal{}
	for key, w := range p.wanted {
		if w.settings[host.Keys] != "" {
			proposals[key] = host.Proposal{Account: w.Account, Settings: host.Settings{}, HasKeys: true}
		}
	}
	for _, c := range p.Accounts {
		proposals[c.String()] = host.Proposal{Account: c.Account, Settings: c.After, HasKeys: proposals[c.String()].HasKeys}
	}
	sshFiles := map[string]string{}
	for _, c := range p.Paths {
		if len(proposals) > 0 && strings.HasPrefix(c.Path, host.SSHDir+"/") && (c.After.Digest != "" || c.After.Kind == host.Absent) {
			// One that is too large is a list of hosts or keys, and has none of sshd's settings.
			text, err := p.settings(ctx, cmp.Or(c.After.Digest, emptyDigest))
			if err != nil && !errors.Is(err, errTooLarge) {
				return about(c.Path, err)
			}
			sshFiles[c.Path] = string(text)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(proposals)) {
		proposal := proposals[key]
		proposal.SSHFiles = sshFiles
		file, err := p.Machine.Accounts.Admit(ctx, proposal)
		if managed := p.Ledger.Paths[file]; err == nil && managed.Want != nil && managed.Want.Digest != "" {
			err = fmt.Errorf("its keys go to %s, which the config also writes as a file; keep them in one of the two", file)
		}
		if err != nil {
			return about(key, err)
		}
	}
	p.watchKeys()
	return nil
}

// watchKeys sets keys again, at no cost, in an update that could change where sshd reads: through its files, or with the OS.
// The host then knows of keys that came with the first boot and can move them, and the update fails if they stop working.
func (p *planner) watchKeys() {
	if !slices.ContainsFunc(p.Paths, func(c PathChange) bool { return strings.HasPrefix(c.Path, host.SSHDir+"/") }) &&
		!slices.ContainsFunc(p.priced, func(c disruption.Change) bool { return c.Kind == disruption.Other }) {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(p.wanted)) {
		w := p.wanted[key]
		keys := w.settings[host.Keys]
		if keys == "" {
			continue
		}
		if i := slices.IndexFunc(p.Accounts, func(c AccountChange) bool { return c.Account == w.Account }); i < 0 {
			p.Accounts = append(p.Accounts, AccountChange{w.Account, Swap[host.Settings]{host.Settings{host.Keys: keys}, host.Settings{host.Keys: keys}}})
		} else if c := p.Accounts[i]; c.After[host.Keys] == "" {
			c.Before[host.Keys], c.After[host.Keys] = keys, keys
		}
	}
}
