package show

import (
	"cmp"
	"strings"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Users lists users.
func Users(users []*pb.Principal, now time.Time) Table {
	t := Table{Header: []string{"NAME", "ROLE", "STATE", "EXPIRES", "AUTHOR", "POOLS"}}
	for _, u := range users {
		state, expires := "Valid", "(renewed by the servers)"
		if u.GetExpireTime() != nil {
			if expires = clock(u.GetExpireTime()); !u.GetExpireTime().AsTime().After(now) {
				state = "Expired"
			}
		}
		if u.GetCutOff() && state == "Valid" {
			state = "CutOff"
		}
		if u.GetSuspended() && state == "Valid" {
			state = "Suspended"
		}
		if u.GetRevokedBy() != "" {
			state = "Revoked"
		}
		t.add(u.GetName(), u.GetName(), strings.ToLower(strings.TrimPrefix(u.GetRole().String(), "ROLE_")), state, expires, u.GetAuthor(),
			cmp.Or(strings.Join(u.GetPools(), ","), "(all)"))
	}
	return t
}

// Audit lists audit records. A row's name is its actor's.
func Audit(records []*pb.AuditRecord) Table {
	t := Table{Header: []string{"TIME", "ACTOR", "ACTION"}}
	for _, r := range records {
		t.add(r.GetActor(), clock(r.GetTime()), r.GetActor(), r.GetAction())
	}
	return t
}
