package identity

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"maps"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

func TestTheLimitOnNewNodesCountsEachOnceThoughTheyConflict(t *testing.T) {
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	s, err := store.Open(t.Context(), store.Config{Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "seal.key"), Format: state.Format})
	must(err)
	defer s.Close()
	st := state.New(s)
	ctx, stop := context.WithCancel(t.Context())
	var mirror, joining sync.WaitGroup
	defer mirror.Wait()
	defer stop()
	mirror.Go(func() { st.Mirror(ctx) })
	certificate, caKey, err := pki.NewAuthority(time.Now())
	must(err)
	ca, err := pki.LoadAuthority(certificate, caKey)
	must(err)

	// A token with a number of uses is written by every join, so joins at the same time conflict.
	token := pki.NewToken(ca.Certificate)
	must(st.Update(ctx, func(_ *fleet.Fleet, tx *state.Tx) error {
		tx.PutAuthorities(&record.Authorities{Pairs: []*record.KeyPair{{Certificate: certificate, Key: caKey}}})
		info := &pb.Token{Id: token.ID, MaxUses: 100, ExpireTime: timestamppb.New(tx.Now.Add(time.Hour))}
		tx.PutToken(state.Token{Token: &record.Token{Info: info, SecretDigest: token.SecretDigest()}})
		return nil
	}))
	joins := NewJoins(st)
	joins.admissions = rate.NewLimiter(0, 10)
	var mu sync.Mutex
	got := map[codes.Code]int{}
	for i := range 12 {
		key, _, err := pki.NewKey()
		must(err)
		request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
		must(err)
		joining.Go(func() {
			_, err := joins.Join(ctx, &pb.JoinRequest{Token: token.Encode(), Name: fmt.Sprint("n", i), CertificateRequest: request},
				func() (*record.Kubernetes, error) { return nil, nil })
			mu.Lock()
			defer mu.Unlock()
			got[status.Code(err)]++
		})
	}
	joining.Wait()
	if want := map[codes.Code]int{codes.OK: 10, codes.ResourceExhausted: 2}; !maps.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}
