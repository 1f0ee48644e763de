package revoke

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

type unsealed struct{}

func (unsealed) Seal(_ string, value []byte) []byte             { return value }
func (unsealed) Unseal(_ string, sealed []byte) ([]byte, error) { return sealed, nil }

var signer = signerWith("the fleet's key")

func signerWith(keys ...string) (s Signer) {
	for _, key := range keys {
		s.Trusted = append(s.Trusted, []byte(key))
	}
	return s
}

// prepare makes one change to an empty store.
func prepare(change func(*fleet.Fleet, *state.Tx) error) (*store.Txn, error) {
	return state.NewReplica(nil, unsealed{}).Prepare(time.Now(), change)
}

func TestANodeCanHandBackOnlyWhatItsFleetSigned(t *testing.T) {
	sound := func() *pb.KeyEntry { return signer.signed(&pb.KeyEntry{Id: "1", Fingerprint: "a"}) }
	lifted, another := sound(), sound()
	lifted.Lifted, another.Fingerprint = true, "b"
	for e, taken := range map[*pb.KeyEntry]bool{sound(): true, lifted: false, another: false, signerWith("another").signed(sound()): false} {
		txn, err := prepare(func(f *fleet.Fleet, tx *state.Tx) error { return signer.TakeBack(f, tx, "n1", []*pb.KeyEntry{e}) })
		if err != nil || (txn != nil) != taken {
			t.Errorf("%v is taken: %t, %v", e, txn != nil, err)
		}
	}
}

func TestAnEntryIsTakenBackAcrossAChangeOfCAButNotOnTheOldKeyAlone(t *testing.T) {
	before, during, after := signerWith("old"), signerWith("old", "new"), signerWith("new")
	after.Former = []byte("old")
	signers := map[string]Signer{"before": before, "during": during, "after": after}
	for made, maker := range signers {
		for restored, taker := range signers {
			entry := &pb.KeyEntry{Id: "1", Fingerprint: "a"}
			offered := []*pb.KeyEntry{maker.signed(entry)}
			if taken := len(taker.lost(nil, offered)) == 1; taken == (made == "before" && restored == "after") {
				t.Errorf("an entry from %s is taken %s: %t", made, restored, taken)
			}
			if len(taker.lost([]*pb.KeyEntry{taker.signed(entry)}, offered)) > 0 {
				t.Errorf("an entry from %s is taken twice %s", made, restored)
			}
		}
	}
}

func TestTheListHasALimitAndFitsInOneWrite(t *testing.T) {
	var keys []*pb.PublicKey
	for i := range MaxEntries + 1 {
		keys = append(keys, &pb.PublicKey{Fingerprint: fmt.Sprintf("%050d", i), Comment: strings.Repeat("c", 500)})
	}
	revoke := func(keys []*pb.PublicKey) (*store.Txn, error) {
		return prepare(func(f *fleet.Fleet, tx *state.Tx) error {
			_, err := signer.Revoke(f, tx, strings.Repeat("a", 64), keys)
			return err
		})
	}
	if _, err := revoke(keys); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("past the limit: %v", err)
	}
	txn, err := revoke(keys[1:])
	if err != nil {
		t.Fatal(err)
	}
	for _, item := range txn.Put {
		if size := len(item.Value) * maxStored / MaxEntries; size > 950<<10 {
			t.Errorf("%s may come to %d bytes", item.Key, size)
		}
	}
}
