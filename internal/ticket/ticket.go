// Package ticket keeps a node's TLS session ticket, so that it connects again without signatures, also after a reboot.
//
// A resumed connection still makes a fresh key exchange, and both ends check the certificates' dates and CA again. A ticket
// is only a cache: with one that is lost, damaged or unknown to the server, the node makes a full handshake.
package ticket

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"os"
	"slices"
)

// Store holds one ticket. It is as secret as the node's key.
type Store interface {
	Load() []byte
	Save([]byte)
}

// File is a Store at a path.
type File string

// Load implements Store.
func (f File) Load() []byte {
	data, _ := os.ReadFile(string(f))
	return data
}

// Save implements Store.
func (f File) Save(data []byte) { _ = os.WriteFile(string(f), data, 0o600) }

type storeKey struct{}

// With makes the sessions that are opened under a context use a store.
func With(ctx context.Context, store Store) context.Context {
	return context.WithValue(ctx, storeKey{}, store)
}

// Cache returns the context's store for use with one certificate, or nil if there is none.
func Cache(ctx context.Context, certificate []byte) tls.ClientSessionCache {
	if store, ok := ctx.Value(storeKey{}).(Store); ok {
		return cache{store, certificate}
	}
	return nil
}

// cache stores a checksum, the ticket's length, the ticket and the session's state. The checksum covers the certificate too,
// since a ticket would otherwise go on speaking for one that the node has replaced.
type cache struct {
	store       Store
	certificate []byte
}

func (c cache) checksum(body []byte) []byte {
	sum := sha256.New()
	sum.Write(c.certificate)
	sum.Write(body)
	return sum.Sum(nil)
}

func (c cache) Get(string) (*tls.ClientSessionState, bool) {
	data := c.store.Load()
	if len(data) < sha256.Size+2 || !bytes.Equal(data[:sha256.Size], c.checksum(data[sha256.Size:])) {
		return nil, false
	}
	size, rest := int(binary.BigEndian.Uint16(data[sha256.Size:])), data[sha256.Size+2:]
	state, err := tls.ParseSessionState(rest[min(size, len(rest)):])
	if err != nil {
		return nil, false
	}
	session, err := tls.NewResumptionState(rest[:size], state)
	return session, err == nil
}

func (c cache) Put(_ string, session *tls.ClientSessionState) {
	var data []byte
	if ticket, state, err := session.ResumptionState(); err == nil && state != nil {
		if encoded, err := state.Bytes(); err == nil {
			body := slices.Concat(binary.BigEndian.AppendUint16(nil, uint16(len(ticket))), ticket, encoded)
			data = append(c.checksum(body), body...)
		}
	}
	c.store.Save(data)
}
