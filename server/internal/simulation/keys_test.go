package simulation

import (
	"slices"
	"time"

	sim "github.com/lockstep-fleet/lockstep/internal/simulation"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/operate"
	"github.com/lockstep-fleet/lockstep/server/internal/revoke"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

var (
	keySigner = revoke.Signer{Trusted: [][]byte{[]byte("the fleet's other key")}}
	// sshKeys are few, so that each is revoked and unrevoked again and again.
	sshKeys = []string{"ann's", "bob's"}
)

// ruling is one revoke or unrevoke that was committed, as the checks remember it.
type ruling struct {
	key     string
	revoked bool
	// entries is how long the list was afterwards.
	entries int
}

func (r *run) rule(key string, revoked bool) {
	then := func() {
		r.truth.Peek(func(f *fleet.Fleet) { r.rulings = append(r.rulings, ruling{key, revoked, len(f.Keys.GetEntries())}) })
	}
	if !revoked {
		r.act("unrevokes the key "+key, "", then, func(o operate.Operator) error {
			return keySigner.Unrevoke(o.Fleet, o.Tx, o.Name, []string{key})
		})
		return
	}
	r.act("revokes the key "+key, "", then, func(o operate.Operator) error {
		_, err := keySigner.Revoke(o.Fleet, o.Tx, o.Name, []*pb.PublicKey{{Fingerprint: key}})
		return err
	})
}

func (r *run) ruleAtRandom() { r.rule(sim.Pick(r.World, sshKeys...), r.OneIn(2)) }

// isRevoked says what the operator has last said of a key.
func (r *run) isRevoked(key string) bool {
	for _, last := range slices.Backward(r.rulings) {
		if last.key == key {
			return last.revoked
		}
	}
	return false
}

func (r *run) accepts(node int, key string) bool {
	return !sshkey.Revoked(r.nodes[node].Truth().Keys)[key]
}

// checkKeys checks that no machine accepts a revoked key while `key list` calls its node done (P10).
func (r *run) checkKeys(f *fleet.Fleet) {
	for _, key := range sshKeys {
		if !r.isRevoked(key) {
			continue
		}
		pending := revoke.Status(f, []string{key}).GetPendingNodes()
		for i, name := range r.names {
			// The server cannot know of a machine that has yet to join in the place of another, or of a copy that it has not heard.
			known := string(f.Nodes[name].Key()) == r.keys[name] && f.Nodes[name] != nil && r.copies[name] == nil && !r.scrapped[name]
			done := !slices.ContainsFunc(pending, func(n *pb.PendingNode) bool { return n.GetName() == name })
			if known && done && r.accepts(i, key) {
				r.Violatef("P10: %s counts as done, and accepts the revoked key %s", name, key)
			}
		}
	}
}

// keysUnfinished names a machine that differs from what the operator has said, or a node that has not acknowledged that.
func (r *run) keysUnfinished(f *fleet.Fleet) string {
	for i, name := range r.names {
		for _, key := range sshKeys {
			if r.accepts(i, key) == r.isRevoked(key) {
				return name + " has the wrong idea of the key " + key
			}
		}
	}
	if pending := revoke.Status(f, nil).GetPendingNodes(); len(pending) > 0 {
		return pending[0].GetName() + " has not acknowledged the revoked keys"
	}
	return ""
}

// ruleSome makes a few rulings.
func (d *disaster) ruleSome() {
	for range d.IntN(5) {
		d.ruleAtRandom()
		d.pass(d.Within(100 * time.Millisecond))
	}
}

// loseRulings follows the loss of the store. A ruling stands if the old copy has it, or any machine has heard of it.
func (d *disaster) loseRulings() {
	var known int
	d.truth.Peek(func(f *fleet.Fleet) {
		known = len(f.Keys.GetEntries())
		for _, n := range d.nodes {
			known = max(known, len(n.Truth().Keys))
		}
		d.rulings = slices.DeleteFunc(d.rulings, func(r ruling) bool { return r.entries > known })
		// The store cannot tell whether a repeat in the old copy came before a lost unrevoke, and takes the safe side.
		lost := func(key string) bool {
			return slices.ContainsFunc(d.rulings, func(r ruling) bool { return r.key == key && !r.revoked && r.entries > len(f.Keys.GetEntries()) })
		}
		for _, e := range f.Keys.GetEntries() {
			if slices.Contains(f.Keys.GetRepeatedIds(), e.GetId()) && lost(e.GetFingerprint()) {
				d.rulings = append(d.rulings, ruling{key: e.GetFingerprint(), revoked: true})
			}
		}
	})
	// An admin revokes a key before any node is back, whatever the nodes have heard of it.
	if d.OneIn(2) {
		key := sim.Pick(d.World, sshKeys...)
		txn, _ := d.truth.Prepare(sim.Epoch, func(f *fleet.Fleet, tx *state.Tx) error {
			_, err := keySigner.Revoke(f, tx, "ann", []*pb.PublicKey{{Fingerprint: key}})
			return err
		})
		d.Logf("operator", "revokes the key %s", key)
		d.commit(txn, cause{kind: byOperator})
		d.rulings = append(d.rulings, ruling{key: key, revoked: true})
	}
}
