package revoked

import (
	"context"
	"encoding/base64"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/sandbox"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	ann, bob = "ssh-ed25519 AAAA ann\n", "ssh-ed25519 BBBB bob\n"
	rootKeys = "/root/.ssh/authorized_keys"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// machine returns a sandbox whose root has ann's and bob's keys, and the real path of that file.
func machine(t *testing.T) (h host.Host, f *Filter, file string) {
	root := t.TempDir()
	h, err := sandbox.Open(root)
	file = root + rootKeys
	must(t, err, os.MkdirAll(root+host.StateDir, 0o700), os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(ann+bob), 0o600))
	return h, Open(h, root+host.StateDir, slog.New(slog.DiscardHandler)), file
}

func rule(t *testing.T, f *Filter, key string, lifted bool) {
	e := &pb.KeyEntry{Id: key, Fingerprint: sshkey.Parse(key).Fingerprint, Lifted: lifted, Signature: []byte{byte(len(f.Entries))}}
	f.Take(t.Context(), &pb.KeyList{Version: string(e.GetSignature()), Entries: []*pb.KeyEntry{e}})
}

func expect(t *testing.T, file, want string) {
	t.Helper()
	if got, err := os.ReadFile(file); err != nil || string(got) != want {
		t.Fatalf("%s has %q, want %q; %v", file, got, want, err)
	}
}

func TestAFileKeepsItsAttributesAndAnotherNameOfItIsLeftAlone(t *testing.T) {
	_, f, file := machine(t)
	other := filepath.Join(t.TempDir(), "other")
	must(t, os.Link(file, other))
	labelled := unix.Setxattr(file, "user.note", []byte("mine"), 0) == nil
	rule(t, f, ann, false)
	expect(t, file, bob)
	expect(t, other, ann+bob)
	if size, _ := unix.Getxattr(file, "user.note", nil); labelled && size != len("mine") {
		t.Error("the extended attribute is lost")
	}
}

func TestNoCopyStaysOfARevokedLineThatItsFileNoLongerHas(t *testing.T) {
	h, f, _ := machine(t)
	copies := func() (count int) {
		for _, name := range []string{f.file, f.file + ".next"} {
			data, err := os.ReadFile(name)
			must(t, err)
			count += strings.Count(string(data), base64.StdEncoding.EncodeToString([]byte(ann)))
		}
		return count
	}
	if rule(t, f, ann, false); copies() == 0 {
		t.Fatal("the revoked line was not saved")
	}
	must(t, h.Files.WriteKeys(rootKeys, host.Info{Mode: 0o600}, bob))
	if left := copies(); left > 0 {
		t.Errorf("%d copies of the line are left", left)
	}
}

func TestAListIsAcknowledgedAlthoughTheUpdateThatFetchedItWasInterrupted(t *testing.T) {
	_, f, _ := machine(t)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	watching.Go(func() { f.Watch(ctx) })
	<-f.sweeps

	interrupted, cancel := context.WithCancel(ctx)
	cancel()
	f.Take(interrupted, &pb.KeyList{Version: "1"})
	select {
	case <-f.sweeps:
	case <-ctx.Done():
	}
	if version := f.Report().GetVersion(); version != "1" {
		t.Errorf("the node reports the version %q", version)
	}
}

func TestAFileThatIsPutBackHasLostItsRevokedKeysBeforehand(t *testing.T) {
	h, f, file := machine(t)
	rule(t, f, bob, false)
	must(t, h.Files.Preserve(rootKeys), h.Files.WriteKeys(rootKeys, host.Info{Mode: 0o600}, "# new\n"))
	rule(t, f, ann, false)
	// The guard is another process, and has only what is on the disk.
	f = Open(h, h.Files.Root+host.StateDir, f.log)
	must(t, f.PutBack(rootKeys))
	expect(t, file, "")
	rule(t, f, ann, true)
	rule(t, f, bob, true)
	expect(t, file, ann+bob)
}

func TestTheListOfKeysThatSSHDRefusesKeepsARevokedKey(t *testing.T) {
	h, f, _ := machine(t)
	dir := h.Files.Root + host.SSHDir
	must(t, os.MkdirAll(dir+"/keys", 0o755),
		os.WriteFile(dir+"/sshd_config", []byte("AuthorizedKeysFile /etc/ssh/keys/%u\nRevokedKeys /etc/ssh/keys/refused\n"), 0o644),
		os.WriteFile(dir+"/keys/refused", []byte(ann), 0o644), os.WriteFile(dir+"/keys/root", []byte(ann+bob), 0o644))
	rule(t, f, ann, false)
	expect(t, dir+"/keys/root", bob)
	expect(t, dir+"/keys/refused", ann)
	if f.Covers("/etc/ssh/keys/refused") {
		t.Error("a write of that list would be filtered")
	}
}

func TestAFileThatIsTooLargeToReadIsAProblem(t *testing.T) {
	_, f, file := machine(t)
	must(t, os.Truncate(file, sshkey.MaxFile+1))
	if rule(t, f, ann, false); !strings.Contains(f.Report().GetProblem(), rootKeys) {
		t.Fatalf("the report is %v", f.Report())
	}
	must(t, os.Truncate(file, int64(len(ann+bob))))
	if f.Sweep(t.Context()); f.Report().GetProblem() != "" {
		t.Fatalf("the report is %v", f.Report())
	}
	expect(t, file, bob)
}

func TestLinesGoBackToTheirPlacesWhateverIsRevokedInBetween(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	pick := func(most int) (text string) {
		for range random.IntN(most + 1) {
			text += []string{ann, bob, "no-pty " + ann, "\n", "# \xff\r\n"}[random.IntN(5)]
		}
		return text
	}
	for range 2000 {
		original := strings.TrimSuffix(pick(6), strings.Repeat("\n", random.IntN(2)))
		text, removed := original, []line(nil)
		for range 4 {
			revoked, before := sshkey.In(pick(2)), text
			if text, removed = split(merge(text, removed), revoked, false); text != revoked.Strip(original) {
				t.Fatalf("%q became %q", original, text)
			}
			if killed := random.IntN(4) == 0; killed && len(text) < len(before) && before == original {
				text = before // The lines were saved, and the file was not written.
			}
		}
		if back := join(merge(text, removed)); back != original {
			t.Fatalf("%q came back as %q", original, back)
		}
	}
}

func TestAnUnrevokeWaitsForAnUnmountedHomeButNotForADeletedFile(t *testing.T) {
	for deleted, want := range map[string]string{rootKeys: bob, "/root": bob, "/root/.ssh": ann + bob} {
		h, f, file := machine(t)
		rule(t, f, ann, false)
		must(t, os.RemoveAll(h.Files.Root+deleted)) // Without .ssh the home is empty, as a mount point is.
		rule(t, f, ann, true)
		must(t, os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(bob), 0o600))
		f.Sweep(t.Context())
		expect(t, file, want)
	}
}

func TestADropThatIsStoppedDoesNotPassForDone(t *testing.T) {
	_, f, _ := machine(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := f.Drop(ctx, host.NamedKeys{Users: map[string]sshkey.Set{"core": sshkey.In(ann)}}, host.NamedKeys{}); !errors.Is(err, context.Canceled) {
		t.Fatalf("the error is %v", err)
	}
}
