package store

import (
	"errors"
	"time"
)

const (
	// embeddedHistory is short because that member's pages are this process's memory, and no other server watches it.
	embeddedHistory = 10 * time.Second
	// roundsToDefragment makes that a matter of minutes, since it stalls the member.
	roundsToDefragment = 6
	// mostPostponements is how many compactions in a row give way to a list.
	mostPostponements = 5
)

// upkeepLoop runs on every server and needs no lease, because a full etcd gives out none.
func (s *Store) upkeepLoop(every time.Duration) {
	if every == 0 {
		if every = time.Minute; s.member != nil {
			every = embeddedHistory
		}
	}
	s.sayIfQuotaUnknown()
	// No history is older than revision 0, so this only finds out at once whether etcd can be compacted.
	said := s.sayIfNotCompacted(s.compact(0), nil)
	var compacted int64
	seen := s.revision()
	rounds := 0
	for postponed := 0; pause(s.life, every); {
		if postponed++; s.listing.Load() > 0 && postponed <= mostPostponements {
			continue
		}
		if postponed = 0; seen > compacted {
			err := s.compact(seen)
			if said = s.sayIfNotCompacted(err, said); err == nil {
				compacted = seen
			}
		}
		if rounds++; s.member != nil && (rounds%roundsToDefragment == 0 || s.full.Load()) {
			if err := s.member.defragment(); err != nil && s.life.Err() == nil {
				s.log.Warn("cannot defragment etcd", "error", err)
			}
		}
		if now := s.revision(); now >= seen {
			seen = now
		} else if now != 0 { // A snapshot of etcd was put back.
			seen, compacted = now, 0
		}
	}
}

// revision returns etcd's revision, or 0 if it does not answer.
func (s *Store) revision() int64 {
	resp, err := s.get(s.life, formatKey)
	if err != nil {
		return 0
	}
	return resp.Header.Revision
}

func (s *Store) sayIfQuotaUnknown() {
	if usage, err := s.Usage(s.life); err == nil && usage.Quota == UnknownQuota {
		s.log.Warn("etcd does not tell its quota, so nothing keeps an apply from filling it; pass --etcd-quota SIZE")
	}
}

// sayIfNotCompacted logs why a compaction was not made, unless that lasting reason is the one that was said last. It
// returns what has been said now.
func (s *Store) sayIfNotCompacted(err, said error) error {
	_, lasting := errors.AsType[noCompaction](err)
	switch {
	case err == nil, s.life.Err() != nil:
		return nil
	case !lasting:
		s.log.Warn("cannot compact etcd", "error", err)
		return said
	case !errors.Is(err, said):
		s.log.Warn("this server does not compact etcd, which fills up unless it runs with --auto-compaction-retention",
			"reason", err)
	}
	return err
}

// defragment gives the member's free pages back. An external cluster's owner does that, since it stalls a member.
func (m *embedded) defragment() error {
	size, used := m.etcd.Server.Backend().Size(), m.etcd.Server.Backend().SizeInUse()
	free := size - used
	worthwhile := free > m.quota/64 && (free > used || size > m.quota/10*8)
	if !worthwhile {
		return nil
	}
	// Defragmenting writes a copy of the database, which must not take the room that the log needs.
	if freeBytes(m.dir) < used+logSegment {
		return errors.New("its disk has no room for a copy of the database")
	}
	return m.etcd.Server.Defragment()
}
