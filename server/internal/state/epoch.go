package state

import "github.com/lockstep-fleet/lockstep/server/internal/record"

// Epoch is the record of backups and restores. In the zero value, that of a fleet with none, the record is nil.
type Epoch struct {
	*record.Epoch
	version int64
}
