package pin

import (
	"errors"
	"fmt"
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

func TestFetchingStopsAtTheLimitOfAnInput(t *testing.T) {
	p, data, fetched, refused := New(t.Context()), make([]byte, maxConfig), 0, 0
	p.resolve = func(ref renderer.Reference) (*pb.Pin, error) {
		fetched++
		return &pb.Pin{Kind: ref.Kind, Reference: ref.Name, Data: data}, nil
	}
	for i := range 100 {
		if _, err := p.Pin(renderer.Reference{Kind: pb.PinKind_PIN_KIND_CONFIG, Name: fmt.Sprint("https://a.example/", i)}); errors.Is(err, ErrFull) {
			refused++
		}
	}
	if fetched != 3 || len(p.Pins()) != 2 || refused != 98 {
		t.Errorf("fetched %d, kept %d and refused %d; want 3, 2 and 98", fetched, len(p.Pins()), refused)
	}
}
