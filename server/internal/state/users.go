package state

import (
	"strings"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// PutUser writes a user's record.
func (tx *Tx) PutUser(rec *record.User) {
	name := rec.GetInfo().GetName()
	tx.requireUnchanged(userPrefix + name)
	tx.put(userPrefix+name, rec)
}

// WatchUser returns a channel that gets a value whenever a user's record may have changed.
func (s *State) WatchUser(name string) (changed <-chan struct{}, stop func()) {
	return s.WatchNode(userPrefix + name) // No node's name has a slash.
}

func changedUsers(update store.Update) (keys []string) {
	for _, item := range update.Items {
		if strings.HasPrefix(item.Key, userPrefix) {
			keys = append(keys, item.Key)
		}
	}
	return keys
}
