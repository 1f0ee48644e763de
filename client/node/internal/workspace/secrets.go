package workspace

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/lockstep-fleet/lockstep/client/node/internal/blank"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// maxScrubbed is the size of the largest original that is searched for a secret.
	maxScrubbed = 8 << 20
	// minScrubbed is the length of the shortest value that is not likely to be in an original by chance.
	minScrubbed = 6
)

// secretValue is one version of a secret.
type secretValue struct {
	version string
	value   []byte
}

// secret returns a secret's value. It asks the server once for each version, since a blocked node tries every few seconds.
func (d *Disk) secret(ctx context.Context, name, version string) ([]byte, error) {
	if last := d.values[name]; last.version == version {
		return last.value, nil
	}
	s, _ := d.Journal.Read()
	value, stored := d.storedValues(ctx, s.Expansion)[name]
	if !stored || s.Expansion.Secrets[name] != version {
		var err error
		if value, err = d.FetchSecret(ctx, &pb.SecretVersion{Name: name, Version: version}); err != nil {
			return nil, fmt.Errorf("fetching the secret %s: %w", name, err)
		}
	}
	if d.values == nil {
		d.values = map[string]secretValue{}
	}
	d.values[name] = secretValue{version, value}
	d.RecallSecrets(ctx) // Many rotations that the node does not take must not push out the value that it runs.
	d.Secrets.Add(name, value)
	return value, nil
}

// storedValues returns those of an expansion's secrets that are on the disk, by name.
func (d *Disk) storedValues(ctx context.Context, of journal.Expansion) map[string][]byte {
	values := map[string][]byte{}
	if e, err := d.expansion(ctx, of); err == nil {
		for name, digest := range e.Values {
			if value, err := d.Journal.Blobs.Read(ctx, digest); err == nil {
				values[name] = value
			}
		}
	}
	return values
}

// RecallSecrets has the secrets that are on the disk blanked. It comes before anything runs that could print one.
func (d *Disk) RecallSecrets(ctx context.Context) {
	s, _ := d.Journal.Read()
	for _, of := range []journal.Expansion{s.Expansion, s.Attempt.Expansion} {
		for name, value := range d.storedValues(ctx, of) {
			d.Secrets.Add(name, value)
		}
	}
}

// scrubOriginals takes the values that an attempt replaces out of the originals in its ledger. A machine that was adopted may have
// had one in the very file that Lockstep took over, and that copy would otherwise outlast every rotation.
func (d *Disk) scrubOriginals(ctx context.Context, s journal.State, a journal.Attempt, ledger *resource.Ledger) error {
	next := d.storedValues(ctx, a.Expansion)
	for name, value := range d.storedValues(ctx, s.Expansion) {
		if value = bytes.TrimSpace(value); next[name] == nil || bytes.Equal(bytes.TrimSpace(next[name]), value) {
			continue
		}
		for final, managed := range ledger.Paths {
			// The original of a file that is only added to is part of what the machine has now.
			if !managed.Secret || managed.InPlace || managed.Digest == "" || d.Journal.Blobs.Size(managed.Digest) > maxScrubbed {
				continue
			}
			original, err := d.Journal.Blobs.Read(ctx, managed.Digest)
			if err != nil || !bytes.Equal(bytes.TrimSpace(original), value) && (len(value) < minScrubbed || !bytes.Contains(original, value)) {
				continue
			}
			managed.Digest, err = d.Journal.Blobs.Put(func(w io.Writer) error {
				_, err := w.Write(bytes.ReplaceAll(original, value, []byte(blank.Mark)))
				return err
			})
			if err != nil {
				return err
			}
			ledger.Paths[final] = managed
		}
	}
	return nil
}
