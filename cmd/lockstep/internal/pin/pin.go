// Package pin finds out what image tags and URLs stand for, with the user's own network and registry credentials. It
// only reads, and only what the user's configs name.
package pin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/remote"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/download"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// The renderer's limits on one file's contents, and on an input. A Pinner keeps each config that it fetches, so it has to
// stop by itself.
const (
	maxConfig  = 64 << 20
	maxConfigs = 128 << 20
)

// ErrFull is the answer for every remote config from the one that passes the limit on.
var ErrFull = fmt.Errorf("the remote configs are larger than the limit of %d MiB an input; apply it in parts", maxConfigs>>20)

// Pinner asks about each reference once, so that one input sees one version of it.
type Pinner struct {
	resolve func(renderer.Reference) (*pb.Pin, error)
	answers map[key][]answer
	pins    []*pb.Pin
	// room is how many more bytes of configs may be fetched.
	room int
}

type key struct {
	kind pb.PinKind
	name string
}

type answer struct {
	asked renderer.Reference
	pin   *pb.Pin
	err   error
}

// New returns a Pinner whose requests end with ctx.
func New(ctx context.Context) *Pinner {
	return &Pinner{
		answers: map[key][]answer{}, room: maxConfigs,
		resolve: func(ref renderer.Reference) (*pb.Pin, error) { return resolve(ctx, ref) },
	}
}

// Pin is the renderer's option of that name.
func (p *Pinner) Pin(ref renderer.Reference) (*pb.Pin, error) {
	k := key{ref.Kind, ref.Name}
	for _, a := range p.answers[k] {
		if proto.Equal(a.asked.Remote, ref.Remote) && slices.Equal(a.asked.Authorities, ref.Authorities) {
			return a.pin, a.err
		}
	}
	if p.room < 0 && ref.Kind == pb.PinKind_PIN_KIND_CONFIG {
		return nil, ErrFull
	}
	pin, err := p.resolve(ref)
	if p.room -= len(pin.GetData()); p.room < 0 && ref.Kind == pb.PinKind_PIN_KIND_CONFIG {
		return nil, ErrFull
	}
	// A file that has its own hash needs no pin.
	if err == nil && (ref.Kind != pb.PinKind_PIN_KIND_FILE || ref.Remote.GetHash() == "") {
		i := slices.IndexFunc(p.pins, func(other *pb.Pin) bool { return key{other.GetKind(), other.GetReference()} == k })
		if i < 0 {
			p.pins = append(p.pins, pin)
		} else if !proto.Equal(p.pins[i], pin) {
			pin, err = nil, fmt.Errorf("%s gave other contents for another entry; give each its own URL, or each file a verification.hash",
				text.RemoteURL(ref.Name))
		}
	}
	p.answers[k] = append(p.answers[k], answer{ref, pin, err})
	return pin, err
}

// Pins lists what the server needs to read the same input.
func (p *Pinner) Pins() []*pb.Pin { return p.pins }

func resolve(ctx context.Context, ref renderer.Reference) (*pb.Pin, error) {
	pin := &pb.Pin{Kind: ref.Kind, Reference: ref.Name}
	var err error
	switch ref.Kind {
	case pb.PinKind_PIN_KIND_IMAGE:
		if pin.Digest, err = imageDigest(ctx, ref.Name, remote.DefaultTransport); err != nil {
			return nil, err
		}
		return pin, nil
	case pb.PinKind_PIN_KIND_CONFIG:
		var data bytes.Buffer
		_, err = download.To(ctx, &data, ref.Remote, ref.Authorities, maxConfig)
		pin.Data = data.Bytes()
	default:
		pin.Digest, err = download.To(ctx, io.Discard, ref.Remote, ref.Authorities, download.MaxFile)
	}
	if err == nil {
		return pin, nil
	}
	if url := text.RemoteURL(ref.Name); !strings.Contains(err.Error(), url) {
		err = fmt.Errorf("%s: %w", url, err)
	}
	switch {
	case errors.Is(err, download.ErrHash):
		return nil, fmt.Errorf("%w; correct the hash or the URL", err)
	case errors.Is(err, download.ErrTooLarge) && ref.Kind == pb.PinKind_PIN_KIND_CONFIG:
		return nil, fmt.Errorf("%w; check the URL, or split the config", err)
	case errors.Is(err, download.ErrTooLarge):
		return nil, fmt.Errorf("%w; ship it in the OS image", err)
	case ref.Kind == pb.PinKind_PIN_KIND_CONFIG:
		return nil, fmt.Errorf("%w; check the URL, or put the contents in the config", err)
	case ref.Remote.GetHash() == "":
		return nil, fmt.Errorf("%w; check the URL, or write its verification.hash if only the nodes can reach it", err)
	}
	return pin, fmt.Errorf("%w; its hash is not checked here, and a node that cannot download it either is blocked", err)
}
