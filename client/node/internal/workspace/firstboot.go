package workspace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"google.golang.org/protobuf/proto"

	seed "github.com/lockstep-fleet/lockstep/client/node/internal/firstboot"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/firstboot"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// adoptFirstBoot gives a machine that Ignition provisioned its first ledger, and then removes what was there only for that.
// The record goes last, so that all of this is done again if it is cut short.
func (d *Disk) adoptFirstBoot(ctx context.Context, s *journal.State) error {
	// The caller's state may be from before an earlier try, and a sweep by that would delete the ledger.
	latest, _ := d.Journal.Read()
	s.Ledger = latest.Ledger
	file, err := d.Machine.Files.Open(firstboot.RecordFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if s.Ledger == "" {
		if s.Ledger, err = d.seedLedger(ctx, file); err != nil {
			return fmt.Errorf("taking over what Ignition wrote: %w", err)
		}
	}
	for _, marker := range []host.Account{{Name: firstboot.Marker}, {Name: firstboot.Marker, Group: true}} {
		if err := d.Machine.Accounts.Delete(ctx, marker); err != nil {
			return fmt.Errorf("removing the %s: %w", marker, err)
		}
	}
	// The node has joined, and others may still be able to join with its token.
	if err := d.Machine.Files.Remove(firstboot.TokenFile); err != nil {
		return err
	}
	return d.Machine.Files.Remove(firstboot.RecordFile)
}

func (d *Disk) seedLedger(ctx context.Context, from io.Reader) (digest string, err error) {
	var record firstboot.Record
	spec := &pb.MachineSpec{}
	if json.NewDecoder(from).Decode(&record) != nil || proto.Unmarshal(record.Spec, spec) != nil {
		return "", fmt.Errorf("%s is damaged; remove it, and what Ignition wrote counts as the machine's own", firstboot.RecordFile)
	}
	// To take a remote fragment out of a file again, it must be known. No other contents are needed for the originals.
	edits := &pb.MachineSpec{CertificateAuthorities: spec.GetCertificateAuthorities()}
	edits.Files = slices.DeleteFunc(slices.Clone(spec.GetFiles()), func(f *pb.File) bool { return f.GetContents() != nil })
	if err := d.downloadRemotes(ctx, edits); err != nil {
		return "", fmt.Errorf("%w; if that is gone for good, remove %s, and what Ignition wrote counts as the machine's own", err, firstboot.RecordFile)
	}
	ledger, err := seed.Seed(ctx, d.Machine, desired.Of(spec), record.Appended)
	if err != nil {
		return "", err
	}
	if digest, err = journal.PutJSON(d.Journal.Blobs, ledger); err != nil {
		return "", err
	}
	if err := d.Journal.Update(func(s *journal.State) { s.Ledger = digest }); err != nil {
		return "", err
	}
	d.Log.Info("took over what Ignition wrote", "config", record.Config)
	return digest, nil
}
