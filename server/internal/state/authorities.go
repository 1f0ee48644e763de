package state

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// Authorities returns the fleet's CAs as the mirror has them. It must not be called within a Peek or a change.
func (r *Replica) Authorities() (a fleet.Authorities) {
	r.Peek(func(f *fleet.Fleet) { a = f.Authorities })
	return a
}

// ReadAuthorities reads the fleet's CAs from the store. If it has none, the result is the zero value.
func (s *State) ReadAuthorities(ctx context.Context) (fleet.Authorities, error) {
	// A rotation moves the CA from the first key to the second, so in this order it cannot be missed.
	if a, err := s.formerAuthority(ctx); err != nil || len(a.All) > 0 {
		return a, err
	}
	item, err := s.store.Get(ctx, authoritiesKey)
	if err != nil || item.Version == 0 {
		return fleet.Authorities{}, err
	}
	return s.decodeAuthorities(item)
}

func (r *Replica) decodeAuthorities(item store.Item) (fleet.Authorities, error) {
	rec := &record.Authorities{}
	if err := r.open(item, rec); err != nil {
		return fleet.Authorities{}, err
	}
	return fleet.NewAuthorities(rec)
}

// formerAuthority reads the CA where an earlier release put it. It stays there until the first rotation, so that a server
// starts on such a store even if etcd is too full for a write.
func (s *State) formerAuthority(ctx context.Context) (fleet.Authorities, error) {
	item, err := s.store.Get(ctx, authorityKey)
	if err != nil || item.Version == 0 {
		return fleet.Authorities{}, err
	}
	former := &record.Authority{}
	if err := s.open(item, former); err != nil {
		return fleet.Authorities{}, fmt.Errorf("the stored CA: %w", err)
	}
	key, err := s.store.Unseal(authorityKey, former.GetSealedKey())
	if err != nil {
		return fleet.Authorities{}, fmt.Errorf("the stored CA: %w", err)
	}
	rec, err := fleet.FirstAuthorities(former.GetCertificate(), key)
	if err != nil {
		return fleet.Authorities{}, fmt.Errorf("the stored CA: %w", err)
	}
	return fleet.NewAuthorities(rec)
}

// addFormerAuthority gives a mirror that is being filled the CA of an earlier release, which no watch tells of.
func (s *State) addFormerAuthority(ctx context.Context, edits *Edits) error {
	if !edits.reset {
		return nil
	}
	a, err := s.formerAuthority(ctx)
	if len(a.All) > 0 {
		edits.each = slices.Insert(edits.each, 0, edit{apply: func(f *fleet.Fleet) { f.Authorities = a }})
	}
	return err
}

// PutAuthorities changes the fleet's CAs, and forgets what servers and users have shown of the ones before.
func (tx *Tx) PutAuthorities(rec *record.Authorities) {
	tx.requireUnchanged(authoritiesKey)
	tx.requireUnchanged(rotationKey)
	tx.put(authoritiesKey, rec)
	tx.delete(authorityKey)
	tx.delete(rotationKey)
}

// NoteServer records that a server's data directory has the credentials of a CA, if a rotation waits for that.
func (tx *Tx) NoteServer(id, authority string) {
	a, old := tx.fleet.Authorities, tx.fleet.Rotation
	if a.Rotating() && authority == a.Current().ID && !slices.Contains(old.GetServers(), id) {
		tx.putRotation(&record.Rotation{Servers: append(slices.Clip(old.GetServers()), id), Users: old.GetUsers()})
	}
}

// NoteUser records which CA issued a user's certificate, if a rotation is under way and that is news.
func (tx *Tx) NoteUser(user pki.Identity, issuer *pki.Authority) {
	a := tx.fleet.Authorities
	if _, found := a.GetCutOffUsers()[user.Name]; found && issuer != nil { // They have new credentials, or had renewed unseen.
		rec := proto.CloneOf(a.Authorities)
		delete(rec.CutOffUsers, user.Name)
		tx.requireUnchanged(authoritiesKey)
		tx.put(authoritiesKey, rec)
	}
	if !a.Rotating() || issuer == nil {
		return
	}
	before, renewed := tx.fleet.Rotation.GetUsers()[user.Name], issuer.ID == a.Current().ID
	// A call with one copy of the credentials says nothing of another.
	stillInUse := before.GetOldCopyInUse() && before.GetSerial() == user.Serial
	tx.putUserCredentials(user.Name, &record.UserCredentials{Serial: user.Serial, Renewed: renewed, OldCopyInUse: !renewed || stillInUse})
}

// NoteRenewal takes a user's renewal as their word that the old copies which have called are dealt with.
func (tx *Tx) NoteRenewal(user pki.Identity) {
	if a := tx.fleet.Authorities; a.Rotating() {
		tx.putUserCredentials(user.Name, &record.UserCredentials{Serial: user.Serial, Renewed: a.Issuer(user.Certificate) == a.Current()})
	}
}

func (tx *Tx) putUserCredentials(name string, shown *record.UserCredentials) {
	old := tx.fleet.Rotation
	if before := old.GetUsers()[name]; before != nil && proto.Equal(before, shown) {
		return
	}
	users := map[string]*record.UserCredentials{}
	maps.Copy(users, old.GetUsers())
	users[name] = shown
	tx.putRotation(&record.Rotation{Servers: old.GetServers(), Users: users})
}

func (tx *Tx) putRotation(rec *record.Rotation) {
	tx.requireUnchanged(authoritiesKey)
	tx.requireUnchanged(rotationKey)
	tx.put(rotationKey, rec)
}
