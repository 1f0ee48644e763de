package show

import (
	"cmp"
	"strings"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// holder says "pool web" or "node web-1".
func holder(s *pb.Secret) string {
	if s.GetNode() != "" {
		return "node " + s.GetNode()
	}
	return "pool " + s.GetPool()
}

// SecretChange says what became of one holder's secret, and what follows. Done is "set" or "deleted".
func SecretChange(change *pb.SecretChange, done string) string {
	s := change.GetSecret()
	subject := "secret " + s.GetName() + " of " + holder(s) + ": "
	switch {
	case !change.GetChanged():
		return subject + "unchanged"
	case len(s.GetUses()) == 0:
		return subject + done + "; no config uses it there, so nothing rolls out"
	case s.GetNode() != "":
		return subject + done + "; the node updates under the policy of pool " + s.GetUses()[0].GetPool()
	}
	return subject + done + "; the pool rolls it out"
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
		t.add(s.GetName(), s.GetName(), holder(s), s.GetVersion(), clock(s.GetTime()), s.GetAuthor(), used)
	}
	return t
}
