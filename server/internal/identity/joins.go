package identity

import (
	"context"
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

const (
	// A server admits this many new nodes at once, and then so many a second. That bounds what a leaked token can write.
	admissionBurst, admissionRate = 20_000, 100
	// One address may be refused this often at once, and then so often a second, before its requests stop reaching etcd.
	refusalBurst, refusalRate = 50, 1
	// tokensAge is how old the tokens may be that such an address's requests are checked against.
	tokensAge = time.Second
)

// Joins admits machines that have no certificate yet. It limits how fast, but never turns a good token away on account of
// bad ones, since a whole fleet may share one address with a machine that is misconfigured.
type Joins struct {
	state      *state.State
	admissions *rate.Limiter
	// refusals are shared by the addresses that hash alike, which keeps them bounded.
	refusals [4096]*rate.Limiter
	seed     maphash.Seed

	mu     sync.Mutex
	tokens map[string]state.Token
	read   time.Time
}

// NewJoins returns a server's Joins.
func NewJoins(st *state.State) *Joins {
	j := &Joins{state: st, admissions: rate.NewLimiter(admissionRate, admissionBurst), seed: maphash.MakeSeed()}
	for i := range j.refusals {
		j.refusals[i] = rate.NewLimiter(refusalRate, refusalBurst)
	}
	return j
}

// limited makes a check that reads etcd, unless its address has been refused too often and its token is no good either.
func (j *Joins) limited(ctx context.Context, from, token string, check func() error) error {
	refusals := j.refusals[maphash.Comparable(j.seed, source(from))%uint64(len(j.refusals))]
	if refusals.Tokens() < 1 {
		good, err := j.looksGood(ctx, token)
		if err != nil {
			return err
		}
		if !good {
			return status.Error(codes.ResourceExhausted, "too many requests from this address have had no valid join token; check the token, and try again")
		}
	}
	err := check()
	if status.Code(err) == codes.Unauthenticated {
		refusals.Allow()
	}
	return err
}

// source is an IPv4 address or an IPv6 network, since one machine can use all of that.
func source(from string) netip.Addr {
	address, _ := netip.ParseAddrPort(from) // All that do not parse count as one.
	ip := address.Addr().Unmap()
	if network, err := ip.Prefix(64); err == nil {
		return network.Addr()
	}
	return ip
}

// looksGood checks a token against a recent copy of them all.
func (j *Joins) looksGood(ctx context.Context, token string) (bool, error) {
	given, malformed := pki.ParseToken(token)
	j.mu.Lock()
	defer j.mu.Unlock()
	if malformed == nil && time.Since(j.read) > tokensAge {
		tokens, err := j.state.Tokens(ctx)
		if err != nil {
			return false, err
		}
		j.tokens, j.read = make(map[string]state.Token, len(tokens)), time.Now()
		for _, t := range tokens {
			j.tokens[t.GetInfo().GetId()] = state.Token{Token: t}
		}
	}
	return malformed == nil && j.check(given, j.tokens[given.ID]) == nil, nil
}
