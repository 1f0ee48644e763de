package state

import (
	"context"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// This file reads the records that are too many to hold in memory at once: earlier attempts, and the audit trail.

// recordsPerRead is how many records of a long list are read from the store at a time.
const recordsPerRead = 1000

// ArchiveRange is a node's earlier attempts from the number From up to, but not including, To.
type ArchiveRange struct {
	Node     string
	From, To int64
}

// ReadArchive reads the attempts in each of up to store.MaxOps ranges, by number.
func (s *State) ReadArchive(ctx context.Context, ranges []ArchiveRange) ([][]Archived, error) {
	keys := make([]store.Range, len(ranges))
	for i, r := range ranges {
		keys[i] = store.Range{From: numbered(attemptPrefix, r.Node, r.From), To: numbered(attemptPrefix, r.Node, r.To)}
	}
	found, err := s.store.Read(ctx, keys...)
	if err != nil {
		return nil, err
	}
	archives := make([][]Archived, len(ranges))
	for i, items := range found {
		for _, item := range items {
			old := Archived{Node: ranges[i].Node, Attempt: &record.Attempt{}}
			if _, old.Number, err = parseNumbered(attemptPrefix, item.Key); err != nil {
				return nil, err
			}
			if err := s.open(item, old.Attempt); err != nil {
				return nil, err
			}
			archives[i] = append(archives[i], old)
		}
	}
	return archives, nil
}

// Departures returns the deleted nodes whose attempts are still kept, or only the named one. Each has a number that rises
// whenever another node of that name is deleted.
func (s *State) Departures(ctx context.Context, node string) (map[string]int64, error) {
	prefix := departedPrefix
	if node != "" {
		prefix += node + "/"
	}
	departures := map[string]int64{}
	for item, err := range s.itemsAfter(ctx, prefix, "") {
		if err != nil {
			return nil, err
		}
		name, number, err := parseNumbered(departedPrefix, item.Key)
		if err != nil {
			return nil, err
		}
		departures[name] = number
	}
	return departures, nil
}

// AuditEntry is an audit record with its place in the trail.
type AuditEntry struct {
	Place string
	*record.Audit
}

// AuditsAfter yields the audit records after a place in the trail, oldest first. The empty place is before all of them.
func (s *State) AuditsAfter(ctx context.Context, place string) iter.Seq2[AuditEntry, error] {
	return func(yield func(AuditEntry, error) bool) {
		for item, err := range s.itemsAfter(ctx, auditPrefix, place) {
			entry := AuditEntry{Place: strings.TrimPrefix(item.Key, auditPrefix), Audit: &record.Audit{}}
			if err == nil {
				err = s.open(item, entry.Audit)
			}
			if !yield(entry, err) || err != nil {
				return
			}
		}
	}
}

// itemsAfter yields the keys under a prefix whose rest sorts after a name. The prefix ends in a slash.
func (s *State) itemsAfter(ctx context.Context, prefix, name string) iter.Seq2[store.Item, error] {
	return func(yield func(store.Item, error) bool) {
		const afterSlash = string(rune('/' + 1))
		rest := store.Range{From: prefix + name + "\x00", To: strings.TrimSuffix(prefix, "/") + afterSlash, Limit: recordsPerRead}
		for {
			found, err := s.store.Read(ctx, rest)
			if err != nil {
				yield(store.Item{}, err)
				return
			}
			for _, item := range found[0] {
				if !yield(item, nil) {
					return
				}
				rest.From = item.Key + "\x00"
			}
			if len(found[0]) < rest.Limit {
				return
			}
		}
	}
}

// parseNumbered is the reverse of numbered.
func parseNumbered(prefix, key string) (node string, number int64, err error) {
	node, digits, _ := strings.Cut(strings.TrimPrefix(key, prefix), "/")
	if number, err = strconv.ParseInt(digits, 10, 64); err != nil {
		return "", 0, fmt.Errorf("%s: %w", key, err)
	}
	return node, number, nil
}
