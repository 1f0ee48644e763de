package state

import (
	"strings"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// AdminUser is the user whose credentials each server keeps in its data directory. It always exists.
const AdminUser = "admin"

// builtInAdmin stands for that user until its first credentials are revoked.
var builtInAdmin = User{User: &record.User{Info: &pb.Principal{Name: AdminUser, Role: pb.Role_ROLE_ADMIN}}}

// User is a user's record. In the zero value, the record is nil.
type User struct {
	*record.User
	version int64
}

// PutUser writes a user's record.
func (tx *Tx) PutUser(rec *record.User) {
	name := rec.GetInfo().GetName()
	tx.Require(store.Condition{Key: userPrefix + name, Version: tx.fleet.Users[name].version})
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
