package state

import (
	"bytes"
	"sync"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// PutDraft is PutNode for a record that nothing changes afterwards, which the mirror can therefore take as it is.
func (tx *Tx) PutDraft(rec *record.Node) {
	tx.PutNode(rec)
	tx.replica.drafts.keep(rec, tx.txn.Put[len(tx.txn.Put)-1].Value)
}

// drafts are the records that this server last tried to write, by node. They spare the mirror decoding its own writes, and
// tell it nothing: one is used only when the watch brings the very same bytes.
type drafts struct {
	mu     sync.Mutex
	byNode map[string]draft
}

type draft struct {
	rec   *record.Node
	value []byte
}

func (d *drafts) keep(rec *record.Node, value []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byNode == nil {
		d.byNode = map[string]draft{}
	}
	d.byNode[rec.GetName()] = draft{rec, value}
}

// take forgets a node's draft, and returns it if it has the stored value.
func (d *drafts) take(name string, value []byte) *record.Node {
	d.mu.Lock()
	defer d.mu.Unlock()
	kept := d.byNode[name]
	if delete(d.byNode, name); !bytes.Equal(kept.value, value) {
		return nil
	}
	return kept.rec
}
