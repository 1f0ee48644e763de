package state

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// MaxOwnSecrets is how many secrets of its own a node may have. They are deleted in one transaction with the node.
const MaxOwnSecrets = 32

// ErrSecretChanged means that a secret no longer has the version that was asked for.
var ErrSecretChanged = errors.New("the secret has changed")

// secretPath is the end of both of a secret's keys.
func secretPath(h fleet.Holder, name string) string {
	if h.Node != "" {
		return "node/" + h.Node + "/" + name
	}
	return "pool/" + h.Pool + "/" + name
}

func parseSecretPath(path string) (h fleet.Holder, name string) {
	kind, rest, _ := strings.Cut(path, "/")
	holder, name, _ := strings.Cut(rest, "/")
	if kind == "node" {
		return fleet.Holder{Node: holder}, name
	}
	return fleet.Holder{Pool: holder}, name
}

// PutSecret gives a holder a value under a new version. The earlier value is gone with that. A transaction changes at most one
// secret of each holder.
func (tx *Tx) PutSecret(h fleet.Holder, name string, value []byte, author string) {
	version := h.Version(rand.Text())
	tx.put(secretValuePrefix+secretPath(h, name), &record.SecretValue{Version: version, Value: value})
	tx.putSecret(h, name, &record.Secret{Version: version, ChangedAt: tx.Mark(), Author: author})
}

// ConfirmSecret records that a holder has been given the value that it has. After a restore, that counts as setting it again.
func (tx *Tx) ConfirmSecret(s *fleet.Secret, author string) {
	tx.putSecret(s.Holder, s.Name, &record.Secret{Version: s.GetVersion(), ChangedAt: s.GetChangedAt(), Author: author})
}

func (tx *Tx) putSecret(h fleet.Holder, name string, rec *record.Secret) {
	tx.touchSecret(h, name)
	rec.Time, rec.SetAt = timestamppb.New(tx.Now), tx.Mark()
	tx.put(secretPrefix+secretPath(h, name), rec)
}

// DeleteSecret takes a secret from a holder.
func (tx *Tx) DeleteSecret(h fleet.Holder, name string) {
	tx.touchSecret(h, name)
	tx.deleteSecret(h, name)
}

func (tx *Tx) deleteSecret(h fleet.Holder, name string) {
	tx.delete(secretPrefix + secretPath(h, name))
	tx.delete(secretValuePrefix + secretPath(h, name))
}

// touchSecret keeps a grant that was decided with the earlier secret from committing. A node's record is written as it is, so
// that its deletion cannot miss a secret.
func (tx *Tx) touchSecret(h fleet.Holder, name string) {
	tx.requireUnchanged(secretPrefix + secretPath(h, name))
	tx.RequireHead()
	tx.bump(h.Pool)
	if n := tx.fleet.Nodes[h.Node]; n != nil {
		tx.bump(n.Pool)
		tx.PutNode(n.Draft())
	}
}

// SecretValue reads the value of a secret's version. Nothing may show it to a person.
func (s *State) SecretValue(ctx context.Context, secret *fleet.Secret) ([]byte, error) {
	item, err := s.store.Get(ctx, secretValuePrefix+secretPath(secret.Holder, secret.Name))
	if err != nil {
		return nil, err
	}
	rec, err := unmarshal[record.SecretValue](s.Replica, item)
	if err == nil && rec.GetVersion() != secret.GetVersion() {
		return nil, ErrSecretChanged
	}
	return rec.GetValue(), err
}

// secretAffects says whose assignments the change of a secret's key bears on.
func secretAffects(item store.Item) (everyone bool) {
	h, _ := parseSecretPath(strings.TrimPrefix(item.Key, secretPrefix))
	return h.Pool != "" // A node's own secret is written along with the node's record.
}
