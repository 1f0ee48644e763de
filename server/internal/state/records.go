package state

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Token is a join token's record. In the zero value, the record is nil.
type Token struct {
	*record.Token
	version int64
}

// Token reads a join token. If there is none of that id, it returns the zero Token.
func (s *State) Token(ctx context.Context, id string) (Token, error) {
	item, err := s.store.Get(ctx, tokenPrefix+id)
	if err != nil || item.Version == 0 {
		return Token{}, err
	}
	token := Token{Token: &record.Token{}, version: item.Version}
	return token, s.open(item, token.Token)
}

// Tokens reads all join tokens.
func (s *State) Tokens(ctx context.Context) ([]*record.Token, error) {
	_, tokens, err := list[record.Token](ctx, s, tokenPrefix)
	return tokens, err
}

// Revisions reads the revisions that are kept, oldest first.
func (s *State) Revisions(ctx context.Context) ([]*record.Revision, error) {
	_, revisions, err := list[record.Revision](ctx, s, revisionPrefix)
	return revisions, err
}

// Archived is an attempt that has been filed away.
type Archived struct {
	Node   string
	Number int64
	*record.Attempt
}

// FirstArchive returns the number of a node's first attempt. It comes from the time of joining, which keeps the node's
// attempts apart from those of a deleted node of the same name.
func FirstArchive(n *record.Node) int64 { return n.GetJoinTime().AsTime().UnixMicro() }

// Archive reads the earlier attempts of one node, or of all if the name is empty.
func (s *State) Archive(ctx context.Context, node string) ([]Archived, error) {
	prefix := attemptPrefix
	if node != "" {
		prefix += node + "/"
	}
	keys, attempts, err := list[record.Attempt](ctx, s, prefix)
	archive := make([]Archived, len(attempts))
	for i, attempt := range attempts {
		name, digits, _ := strings.Cut(strings.TrimPrefix(keys[i], attemptPrefix), "/")
		number, err := strconv.ParseInt(digits, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", keys[i], err)
		}
		archive[i] = Archived{name, number, attempt}
	}
	return archive, err
}

func list[R any, P interface {
	*R
	proto.Message
}](ctx context.Context, s *State, prefix string) (keys []string, records []P, err error) {
	items, err := s.store.List(ctx, prefix)
	if err != nil {
		return nil, nil, err
	}
	for _, item := range items {
		rec := P(new(R))
		if err := s.open(item, rec); err != nil {
			return nil, nil, err
		}
		keys, records = append(keys, item.Key), append(records, rec)
	}
	return keys, records, nil
}
