package access

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

// Scope is the pools that a user is confined to. An empty one is the whole fleet: every pool, those yet to be made too, and
// the nodes that are in none.
type Scope []string

type scopeKey struct{}

// WithScope returns the context of a call by a user with that scope.
func WithScope(ctx context.Context, s Scope) context.Context {
	return context.WithValue(ctx, scopeKey{}, s)
}

// ScopeOf returns the caller's scope. The server's own work has the whole fleet.
func ScopeOf(ctx context.Context) Scope {
	s, _ := ctx.Value(scopeKey{}).(Scope)
	return s
}

// Confined says whether the scope is less than the whole fleet.
func (s Scope) Confined() bool { return len(s) > 0 }

// Has says whether a pool is in the scope. The empty name stands for no pool.
func (s Scope) Has(pool string) bool { return !s.Confined() || slices.Contains(s, pool) }

// HasAll says whether all of some pools are in the scope. If none is named, only the whole fleet has them.
func (s Scope) HasAll(pools []string) bool {
	return !s.Confined() || len(pools) > 0 && !slices.ContainsFunc(pools, func(pool string) bool { return !s.Has(pool) })
}

// CheckPool refuses a pool that is not in the scope, whether or not it exists.
func (s Scope) CheckPool(name string) error {
	if s.Has(name) {
		return nil
	}
	return s.Refuse("pool %.100q is not one of yours", name)
}

// Refuse returns the error for a call that reaches past the scope. The reason must name nothing outside the scope that the
// caller has not named.
func (s Scope) Refuse(reason string, args ...any) error {
	return status.Errorf(codes.PermissionDenied, "%s; your credentials are only for %s, so ask someone who has the rest",
		fmt.Sprintf(reason, args...), s)
}

// String says "pool web" or "pools db, web".
func (s Scope) String() string {
	switch len(s) {
	case 0:
		return "every pool"
	case 1:
		return "pool " + s[0]
	}
	return "pools " + text.Some(s, 10, ", ")
}
