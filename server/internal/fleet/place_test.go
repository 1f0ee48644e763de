package fleet

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

func TestThePlacerFindsWhatALookAtEveryPoolFinds(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 1))
	pick := func(from ...string) string { return from[dice.IntN(len(from))] }
	keys := []string{"a", "b", "c", masterLabel, controlPlaneLabel}
	matches := 0
	for range 200 {
		p, all := placer{}, []candidate{}
		for i := range 8 {
			var terms []string
			for range dice.IntN(4) {
				terms = append(terms, fmt.Sprintf(pick("%s", "!%s", "%s=x", "%s==y", "%s=", "%s!=x", "%s in (x,y)", "%s notin (y)"), pick(keys...)))
			}
			selector, err := Selector(strings.Join(terms, ","))
			if err != nil {
				t.Fatal(err)
			}
			pool := &record.Pool{Spec: &pb.PoolSpec{Name: fmt.Sprint("pool", i)}, TakesControlPlane: dice.IntN(4) == 0}
			p.add(pool, selector)
			all = append(all, candidate{pool, selector})
		}
		for range 10 {
			node := map[string]string{}
			for range dice.IntN(5) {
				node[pick(keys...)] = pick("", "x", "y")
			}
			var want []string
			for _, c := range all {
				if selects(c.pool, c.selector, node) {
					want = append(want, c.pool.GetSpec().GetName())
				}
			}
			if got := p.matching(node); !slices.Equal(got, want) {
				t.Fatalf("labels %v match %v, want %v of %v", node, got, want, all)
			}
			matches += len(want)
		}
	}
	if matches < 1000 {
		t.Errorf("only %d matches were compared", matches)
	}
}
