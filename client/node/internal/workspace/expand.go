package workspace

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// expansion is what a want's templates and secrets came to on this machine, and all that they were made from.
type expansion struct {
	// Spec is the blob of the spec with no template and no secret.
	Spec string `json:"spec"`
	// Inputs are serialized.
	Inputs []byte `json:"inputs"`
	// Facts are those that the templates can read, as they were.
	Facts map[string]string `json:"facts,omitempty"`
	// Values has the blob of each secret that was used, by name.
	Values map[string]string      `json:"values,omitempty"`
	Files  map[string]expand.Used `json:"files"`
}

// expansion returns an empty one for a config that has no template and no secret.
func (d *Disk) expansion(ctx context.Context, e journal.Expansion) (*expansion, error) {
	return journal.ReadJSON[expansion](ctx, d.Journal.Blobs, e.Record, false)
}

// Expand fills in the templates and the secrets of an attempt's target, which has been downloaded, and notes the result in the
// attempt. A want that the node runs already keeps the facts that it had, unless the attempt is a repair.
func (d *Disk) Expand(ctx context.Context, s journal.State, a *journal.Attempt, inputs *pb.Inputs) error {
	spec, err := d.spec(ctx, a.Target.Spec)
	if err != nil || !expand.Needed(spec) {
		return err
	}
	if a.Expansion = s.Expansion.Of(a.Target); a.Expansion.Record != "" && !a.Repair {
		return nil
	}
	before, err := d.expansion(ctx, a.Expansion)
	if err != nil {
		return err
	}
	facts := d.facts(ctx)
	result, values, err := d.expand(ctx, spec, inputs, facts)
	if err != nil {
		return err
	}
	e := &expansion{Files: result.Files, Facts: usedFacts(result.Files, facts)}
	if err := d.store(e, result, inputs, values); err != nil {
		return err
	}
	if a.Expansion.Record != "" && !maps.Equal(before.Facts, e.Facts) {
		a.Expansion.Refreshed = time.Now()
	}
	a.Expansion.Hash, a.Expansion.Secrets = a.Target.Hash, inputs.GetSecrets()
	a.Expansion.Record, err = journal.PutJSON(d.Journal.Blobs, e)
	return err
}

// expand also returns the values of the secrets that it used.
func (d *Disk) expand(ctx context.Context, spec *pb.MachineSpec, inputs *pb.Inputs, facts map[string]string) (*expand.Result, map[string][]byte, error) {
	values := map[string][]byte{}
	var unfetched error
	secret := func(name string) (value []byte, found bool) {
		version := inputs.GetSecrets()[name]
		if version == "" {
			return nil, false
		}
		if value, unfetched = d.secret(ctx, name, version); unfetched != nil {
			return nil, false
		}
		values[name] = value
		return value, true
	}
	load := func(b *pb.Blob) ([]byte, error) { return d.Journal.Blobs.Read(ctx, b.GetDigest()) }
	result, err := expand.Spec(spec, load, expand.Node{Inputs: inputs, Facts: facts, Secret: secret})
	if unfetched != nil {
		return nil, nil, unfetched
	}
	return result, values, err
}

func (d *Disk) store(e *expansion, result *expand.Result, inputs *pb.Inputs, values map[string][]byte) error {
	spec, err := proto.Marshal(result.Spec)
	if err != nil {
		return err
	}
	if e.Inputs, err = proto.Marshal(inputs); err != nil {
		return err
	}
	e.Spec, e.Values = blob.Of(spec).GetDigest(), map[string]string{}
	all := slices.AppendSeq([][]byte{spec}, maps.Values(result.Contents))
	for name, value := range values {
		e.Values[name], all = blob.Of(value).GetDigest(), append(all, value)
	}
	for _, data := range all {
		if _, err := d.Journal.Blobs.Put(func(w io.Writer) error { _, err := w.Write(data); return err }); err != nil {
			return fmt.Errorf("storing what the templates and the secrets came to: %w", err)
		}
	}
	return nil
}

// expanded returns a want's spec as it is for this machine.
func (d *Disk) expanded(ctx context.Context, ref journal.Ref, e *expansion) (*pb.MachineSpec, error) {
	if e.Spec != "" {
		return d.spec(ctx, e.Spec)
	}
	spec, err := d.spec(ctx, ref.Spec)
	if err == nil && expand.Needed(spec) {
		return nil, fmt.Errorf("the templates and the secrets of %s have not been filled in", ref.Name)
	}
	return spec, err
}

// blobs lists those that an expansion depends on.
func (d *Disk) blobs(ctx context.Context, of journal.Expansion) []string {
	e, err := d.expansion(ctx, of)
	if err != nil || e.Spec == "" {
		return nil
	}
	digests := slices.AppendSeq([]string{of.Record, e.Spec}, maps.Values(e.Values))
	spec, _ := d.spec(ctx, e.Spec) // Without it, a repair expands again.
	for _, b := range blob.Needed(spec) {
		digests = append(digests, b.GetDigest())
	}
	return digests
}

func sameContents(a, b desired.Path) bool {
	return slices.EqualFunc(a.Parts(), b.Parts(), func(x, y *pb.Blob) bool { return x.GetDigest() == y.GetDigest() })
}
