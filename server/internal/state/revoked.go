package state

import "github.com/lockstep-fleet/lockstep/server/internal/record"

// PutKeys writes the list of revoked keys.
func (tx *Tx) PutKeys(list *record.KeyList) {
	tx.requireUnchanged(keyListKey)
	tx.put(keyListKey, list)
}
