package show

import (
	"cmp"
	"strings"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Holder says "pool web" or "node web-1".
func Holder(s *pb.Secret) string {
	if s.GetNode() != "" {
		return "node " + s.GetNode()
	}
	return "pool " + s.GetPool()
}

// Secrets lists secrets.
func Secrets(secrets []*pb.Secret) Table {
	t := Table{Header: []string{"NAME", "HOLDER", "VERSION", "SET", "AUTHOR", "USED IN"}}
	for _, s := range secrets {
		var places []string
		for _, use := range s.GetUses() {
			places = append(places, use.GetPath()+" ("+use.GetConfig()+")")
		}
		used := cmp.Or(strings.Join(places, ", "), "(unused)")
		t.add(s.GetName(), s.GetName(), Holder(s), s.GetVersion(), clock(s.GetTime()), s.GetAuthor(), used)
	}
	return t
}
