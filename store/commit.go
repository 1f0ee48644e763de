package store

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// MaxOps is the most conditions, and the most writes, in one Txn.
	MaxOps = 96
	// MaxTouches is the most keys that one Txn may touch.
	MaxTouches = etcdOps - MaxOps - 1
	// etcdOps is etcd's default limit on a request's operations plus those of any one transaction within it.
	etcdOps = 128
	// groupBytes keeps a group under etcd's default limit of 1.5 MiB a request.
	groupBytes = 1 << 20
)

// Condition holds while a key has not been written since Version. Version 0 means that the key does not exist.
type Condition struct {
	Key     string
	Version int64
}

// Txn is a set of writes that take effect together, if every condition holds. It may write a key only once.
type Txn struct {
	If     []Condition
	Put    []Item // Version is ignored.
	Delete []string
	// Touch gives new versions to keys that have no value and serve only in conditions. Many transactions can touch one
	// key in one group. A key may be touched although the conditions failed.
	Touch []string
	// Linger is how long after the last shared write began this one may wait for others to share its own.
	Linger time.Duration
}

// pending is a transaction on its way to etcd.
type pending struct {
	conditions []clientv3.Cmp
	ops        []clientv3.Op
	touches    []string
	size       int
	linger     time.Duration

	done     chan struct{}
	revision int64
	err      error
}

// Commit makes a transaction durable and returns the store revision that has it. Transactions that wait at the same
// time share one write to etcd. After an error other than ErrConflict, the transaction may yet take effect.
func (s *Store) Commit(ctx context.Context, txn Txn) (int64, error) {
	p := newPending(txn.If)
	p.linger = txn.Linger
	for _, item := range txn.Put {
		op := clientv3.OpPut(keyPrefix+item.Key, "", clientv3.WithLease(clientv3.LeaseID(item.Lease)))
		op.WithValueBytes(bytes.Clone(item.Value))
		p.add(op)
	}
	for _, key := range txn.Delete {
		p.add(clientv3.OpDelete(keyPrefix + key))
	}
	for _, key := range txn.Touch {
		p.touches = append(p.touches, keyPrefix+key)
	}
	if slices.ContainsFunc(txn.Put, func(item Item) bool { return item.Lease != 0 }) {
		return s.commitAlone(ctx, p)
	}
	return s.commit(ctx, p)
}

func newPending(conditions []Condition) *pending {
	p := &pending{done: make(chan struct{})}
	for _, c := range conditions {
		p.conditions = append(p.conditions, unchanged(keyPrefix+c.Key, c.Version))
		p.size += len(keyPrefix) + len(c.Key)
	}
	return p
}

func (p *pending) add(op clientv3.Op) {
	p.ops = append(p.ops, op)
	p.size += len(op.KeyBytes()) + len(op.ValueBytes())
}

func (p *pending) width() int { return max(len(p.conditions), len(p.ops)) }

func unchanged(key string, version int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(key), "=", version)
}

func (s *Store) commit(ctx context.Context, p *pending) (int64, error) {
	if p.width() > MaxOps || len(p.touches) > MaxTouches || p.size > groupBytes {
		return 0, fmt.Errorf("a transaction of %d operations, %d touches and %d bytes is past the limit of %d, %d and %d",
			p.width(), len(p.touches), p.size, MaxOps, MaxTouches, groupBytes)
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	for queue := s.queue; ; queue = nil {
		select {
		case queue <- p:
		case <-p.done:
			return p.revision, p.err
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-s.life.Done():
			return 0, errClosed
		}
	}
}

func (s *Store) commitLoop() {
	var next *pending
	var lastShared time.Time
	for {
		if next == nil {
			select {
			case next = <-s.queue:
			case <-s.life.Done():
				return
			}
		}
		g := group{written: make(map[string]bool, min(len(s.queue)+1, etcdOps)), touched: map[string]bool{}}
		for until := lastShared.Add(next.linger); next != nil && g.admit(next); {
			next = s.nextBefore(until)
		}
		if len(g.members) > 1 {
			lastShared = time.Now()
		}
		s.write(s.life, &g)
	}
}

// nextBefore returns a transaction that is waiting or comes before a time, or nil.
func (s *Store) nextBefore(until time.Time) *pending {
	if len(s.queue) == 0 {
		time.Sleep(time.Until(until))
	}
	select {
	case p := <-s.queue:
		return p
	default:
		return nil
	}
}

// group is the transactions that go to etcd as one.
type group struct {
	members []*pending
	written map[string]bool
	touched map[string]bool
	// width is that of the widest member.
	size, width int
}

// admit adds a transaction if the result is as though the members ran one after another. etcd judges all nested
// conditions before it writes anything, so a member must not depend on a key that an earlier one writes.
func (g *group) admit(p *pending) bool {
	if len(g.members) > 0 {
		if len(g.members)+len(g.touched)+1+len(p.touches)+max(g.width, p.width()) > etcdOps || g.size+p.size > groupBytes {
			return false
		}
		for i := range p.conditions {
			if key := string(p.conditions[i].KeyBytes()); g.written[key] || g.touched[key] {
				return false
			}
		}
		for _, op := range p.ops {
			if key := string(op.KeyBytes()); g.written[key] || g.touched[key] {
				return false
			}
		}
		for _, key := range p.touches {
			if g.written[key] {
				return false
			}
		}
	}
	for _, op := range p.ops {
		g.written[string(op.KeyBytes())] = true
	}
	for _, key := range p.touches {
		g.touched[key] = true
	}
	g.members = append(g.members, p)
	g.size, g.width = g.size+p.size, max(g.width, p.width())
	return true
}

func (s *Store) write(ctx context.Context, g *group) {
	ops := make([]clientv3.Op, 0, len(g.members)+len(g.touched))
	for _, p := range g.members {
		ops = append(ops, clientv3.OpTxn(p.conditions, p.ops, nil))
	}
	for key := range g.touched {
		ops = append(ops, clientv3.OpPut(key, ""))
	}
	resp, err := request(ctx, s, func(ctx context.Context, etcd *clientv3.Client) (*clientv3.TxnResponse, error) {
		return etcd.Txn(ctx).If(unchanged(formatKey, s.formatVersion.Load())).Then(ops...).Commit()
	})
	if err != nil {
		err = fmt.Errorf("writing to etcd: %w", err)
	} else if !resp.Succeeded {
		err = s.whyRefused(ctx)
	}
	for i, p := range g.members {
		switch {
		case err != nil:
			p.err = err
		case !resp.Responses[i].GetResponseTxn().Succeeded:
			p.err = ErrConflict
		default:
			p.revision = resp.Header.Revision
		}
		close(p.done)
	}
}
