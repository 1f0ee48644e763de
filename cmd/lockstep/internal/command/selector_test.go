package command

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestASelectorReadsLabelsAsKubernetesDoes(t *testing.T) {
	sets := []labels.Set{nil, {"a": ""}, {"a": "1"}, {"a": "7", "example.com/b": "x"}, {"a": "x", "example.com/b": "y"}}
	for _, text := range []string{
		"a", "!a", "a=", "a=1", "a == 1", "a!=1", "a!=", "a>1", "a<7", "a in (1, x)", "a notin (1,x),example.com/b", " a , example.com/b in(y) ",
		"a in ()", "a,", ",", "a b", "a=1=2", "!a=1", "a in (1", "a in 1", "a>x", "a>", "-a", "a/b/c", "a in ((1))", "a)",
	} {
		var ours selector
		theirs, want := labels.Parse(text)
		if err := ours.Set(text); (err == nil) != (want == nil) {
			t.Errorf("%q: got %v, want %v", text, err, want)
		} else if err == nil {
			for _, set := range sets {
				if ours.rejects(&pb.Node{Labels: set}) == theirs.Matches(set) {
					t.Errorf("%q on %v: a match is %t in Kubernetes", text, set, theirs.Matches(set))
				}
			}
		}
	}
}

func TestASelectorSearchesFacts(t *testing.T) {
	n := &pb.Node{
		Labels: map[string]string{"os": "linux"},
		Facts:  map[string]string{"os": "debian", "kernel": "6.6.31+rpt-rpi-v8", "address": "2001:db8::1", "cpus": "4"},
	}
	for text, want := range map[string]bool{
		"os=linux": true, "os=debian": false, "fact:os=debian": true, "fact:os=linux": false, "!fact:arch": true,
		"kernel=6.6.31+rpt-rpi-v8": true, "address in (2001:db8::1)": true, "cpus>3,cpus<5": true, "cpus>4": false,
	} {
		var s selector
		if err := s.Set(text); err != nil || s.rejects(n) == want {
			t.Errorf("%q: the error is %v, and a match should be %t", text, err, want)
		}
	}
}

func TestAWatchRemovesTheNodesThatLeaveItsSelection(t *testing.T) {
	var s selector
	must(s.Set("a"))
	r := &pb.WatchNodesResponse{
		Nodes:   []*pb.Node{{Name: "stays", Labels: map[string]string{"a": ""}}, {Name: "leaves"}, {Name: "other"}},
		Removed: []string{"deleted", "other-deleted"},
	}
	s.narrow(r, map[string]bool{"stays": true, "leaves": true, "deleted": true})
	if !slices.Equal(each(r.GetNodes(), (*pb.Node).GetName), []string{"stays"}) || !slices.Equal(r.GetRemoved(), []string{"deleted", "leaves"}) {
		t.Error(r)
	}
}
