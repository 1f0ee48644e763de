package accounts

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
)

func idText(id uint32) string { return strconv.FormatUint(uint64(id), 10) }

// chooseID returns the first of the preferred ids that is free, or else a new one. shadow-utils would hand out the id of
// an account that was just deleted, and with it the files and processes that the account left.
func chooseID(ctx context.Context, r *record, system bool, avoid []string, preferred ...string) (string, error) {
	file, _ := filesOf(r.Group)
	table, err1 := readTable(file)
	defs, err2 := loginDefs()
	records, err3 := readRecords(r.state)
	if err := errors.Join(err1, err2, err3); err != nil {
		return "", err
	}
	taken := map[string]bool{"": true}
	for _, row := range table.Rows {
		taken[row[passwd.ID]] = true
	}
	for _, id := range avoid {
		taken[id] = true
	}
	for _, other := range records {
		if other.Group == r.Group && other.Name != r.Name {
			taken[other.ID] = true
		}
	}
	for id := range candidates(defs, r.Group, system, taken, preferred) {
		if taken[id] {
			continue
		}
		if row, _, err := search(ctx, file, passwd.ID, id); err != nil || row == nil {
			return id, err
		}
	}
	return "", fmt.Errorf("no id is free for %s in the range that /etc/login.defs allows", r.Account)
}

// candidates yields ids in the order of shadow-utils: a system account's from the top of their range down, and others
// from above the highest that is taken, then from the bottom.
func candidates(defs map[string]string, group, system bool, taken map[string]bool, preferred []string) iter.Seq[string] {
	kind := "UID"
	if group {
		kind = "GID"
	}
	limit := func(name string, otherwise int64) int64 {
		if id, err := passwd.ParseID(defs[name]); err == nil {
			return int64(id)
		}
		return otherwise
	}
	low, high := limit(kind+"_MIN", 1000), limit(kind+"_MAX", 60000)
	if system {
		low, high = limit("SYS_"+kind+"_MIN", 101), limit("SYS_"+kind+"_MAX", low-1)
	}
	next := low
	for text := range taken {
		if id, err := passwd.ParseID(text); err == nil && int64(id) <= high {
			next = max(next, int64(id)+1)
		}
	}
	return func(yield func(string) bool) {
		for _, id := range preferred {
			if !yield(id) {
				return
			}
		}
		for i := range high - low + 1 {
			id := low + (next-low+i)%(high-low+1)
			if system {
				id = high - i
			}
			if !yield(strconv.FormatInt(id, 10)) {
				return
			}
		}
	}
}
