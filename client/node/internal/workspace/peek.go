package workspace

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// What is in this file may run beside the updater. It takes from the server what the disk lacks, and stores nothing.

// PeekBlob writes a blob of the node's present target to w.
func (d *Disk) PeekBlob(ctx context.Context, b *pb.Blob, w io.Writer) error {
	if d.Journal.Blobs.Size(b.GetDigest()) > 0 {
		return d.Journal.Blobs.Copy(ctx, w, b.GetDigest())
	}
	return d.Fetch(ctx, b, w)
}

// PeekSecrets returns the values of a want's secrets, and has them blanked along with those that the node runs.
func (d *Disk) PeekSecrets(ctx context.Context, inputs *pb.Inputs) (values map[string][]byte, failed error) {
	d.RecallSecrets(ctx)
	s, _ := d.Journal.Read()
	stored, values := d.storedValues(ctx, s.Expansion), map[string][]byte{}
	for name, version := range inputs.GetSecrets() {
		value, found := stored[name]
		if !found || s.Expansion.Secrets[name] != version {
			var err error
			if value, err = d.FetchSecret(ctx, &pb.SecretVersion{Name: name, Version: version}); err != nil {
				failed = fmt.Errorf("fetching the secret %s: %w", name, err)
				continue
			}
			d.Secrets.Add(name, value)
		}
		values[name] = value
	}
	return values, failed
}

// PeekWant returns an assignment's want with the facts that the machine has now. Remote contents have a digest only if they have
// been downloaded.
func (d *Disk) PeekWant(ctx context.Context, assigned *pb.Assignment) (*expand.Result, error) {
	load := func(b *pb.Blob) ([]byte, error) {
		var data bytes.Buffer
		err := d.PeekBlob(ctx, b, &data)
		return data.Bytes(), err
	}
	data, err := load(assigned.GetTarget().GetSpec())
	if err != nil {
		return nil, err
	}
	spec := &pb.MachineSpec{}
	if err := proto.Unmarshal(data, spec); err != nil {
		return nil, err
	}
	for _, b := range blob.Remotes(spec) {
		d.locate(b)
	}
	values, err := d.PeekSecrets(ctx, assigned.GetInputs())
	if err != nil {
		return nil, err
	}
	secret := func(name string) ([]byte, bool) { value, found := values[name]; return value, found }
	return expand.Spec(spec, load, expand.Node{Inputs: assigned.GetInputs(), Facts: d.facts(ctx), Secret: secret})
}
