package store

import (
	"context"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/long"
)

// shortLease is renewed four times a second.
const shortLease = 3 * time.Second

func isAlive(t *testing.T, lease *Lease) {
	t.Helper()
	select {
	case <-lease.Done():
		t.Fatal("the lease was lost")
	default:
	}
}

func TestALeaseIsRenewedOverOneStreamAfterOneLogin(t *testing.T) {
	long.Test(t)
	t.Parallel()
	cfg, root := external{}.start(t)
	spy := spyOn(t, &cfg)
	s := openWith(t, cfg)
	lease, err := s.NewLease(t.Context(), "alive", shortLease)
	must(t, err)
	_, err = s.Usage(t.Context())
	must(t, err)
	spy.awaitRenewals(t, renewals+2)
	isAlive(t, lease)
	if logins, streams := spy.callsOf("Authenticate"), spy.callsOf("LeaseKeepAlive"); logins != 1 || streams != 1 {
		t.Errorf("got %d logins and %d streams, want one of each", logins, streams)
	}

	_, err = root.Revoke(t.Context(), lease.id)
	must(t, err)
	eventually(t, "the end of the lease is noticed", func() bool { return lease.life.Err() != nil })
}

// contend has one lease hold a lock, and another wait for it. The channel gets the waiter's result.
func contend(t *testing.T, s *Store, beforeWaiting func()) (held *Lock, waiter *Lease, won <-chan error) {
	holder, err := s.NewLease(t.Context(), "holder", time.Hour)
	must(t, err)
	held, err = holder.Lock(t.Context(), "leader")
	must(t, err)
	waiter, err = s.NewLease(t.Context(), "waiter", shortLease)
	must(t, err)
	beforeWaiting()
	result := make(chan error, 1)
	background(t, func(ctx context.Context) {
		_, err := waiter.Lock(ctx, "leader")
		result <- err
	})
	return held, waiter, result
}

func TestAFollowerWaitsQuietlyAfterItsTokenHasEnded(t *testing.T) {
	long.Test(t)
	t.Parallel()
	cfg, root := external{}.start(t)
	spy := spyOn(t, &cfg)
	s := openWith(t, cfg)
	changed := make(chan struct{}, 2)
	background(t, func(ctx context.Context) {
		s.Watch(ctx, "watched", func(update Update) error {
			if len(update.Items) > 0 {
				changed <- struct{}{}
			}
			return nil
		})
	})
	put(t, s, "watched", "")
	<-changed
	eventually(t, "the watch has begun", func() bool { return spy.callsOf("Watch") > 0 })

	held, waiter, won := contend(t, s, func() {
		spy.awaitRenewals(t, 2)
		_, err := root.UserChangePassword(t.Context(), cfg.Username, password) // This ends all of the user's tokens.
		must(t, err)
	})
	reads := spy.callsOf("Range")
	spy.awaitRenewals(t, renewals+2)
	isAlive(t, waiter)
	// The probes make two reads a second.
	if reads = spy.callsOf("Range") - reads; reads > 60 {
		t.Errorf("waiting for a lock took %d reads", reads)
	}
	if watches := spy.callsOf("Watch"); watches != 2 {
		t.Errorf("got %d streams of watches, want one for each of the two", watches)
	}
	if logins := spy.callsOf("Authenticate"); logins != 2 {
		t.Errorf("got %d logins, want the first and one more", logins)
	}
	held.Unlock()
	must(t, <-won)
	put(t, s, "watched", "")
	<-changed
}

func TestAFollowerWhoseWatchIsRefusedBacksOffAndStillWins(t *testing.T) {
	long.Test(t)
	t.Parallel()
	cfg, _ := external{}.start(t)
	spy := spyOn(t, &cfg)
	spy.refuse("Watch")
	held, _, won := contend(t, openWith(t, cfg), func() {})
	spy.awaitRenewals(t, renewals)
	if tries := spy.callsOf("Watch"); tries < 2 || tries > 8 {
		t.Errorf("got %d tries in about 3 s", tries)
	}
	held.Unlock()
	must(t, <-won)
}

func TestAWrongPasswordIsNotTriedAtEveryProbe(t *testing.T) {
	long.Test(t)
	t.Parallel()
	cfg, _ := external{}.start(t)
	spy := spyOn(t, &cfg)
	cfg.Password = "wrong"
	_, err := Open(t.Context(), cfg)
	says(t, err, "authentication failed")
	if tries := spy.callsOf("Authenticate"); tries > 3 {
		t.Errorf("got %d tries in %s", tries, requestTimeout)
	}
}
