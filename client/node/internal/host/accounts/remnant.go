package accounts

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// remnant is what userdel destroys and no config can say. The user gets it back with the name.
type remnant struct {
	// Ageing has the columns of /etc/shadow that chage sets, and Password the digest of the hash that they count from.
	Ageing   []string `json:"ageing,omitempty"`
	Password []byte   `json:"password,omitempty"`
	// Ranges are the subordinate ids, by subordinateFiles.
	Ranges map[string][]idRange `json:"ranges,omitempty"`
}

type idRange struct {
	First uint64 `json:"first"`
	Count uint64 `json:"count"`
}

func (r idRange) String() string { return fmt.Sprintf("%d-%d", r.First, r.First+r.Count-1) }

func (r idRange) overlaps(other idRange) bool {
	return r.First < other.First+other.Count && other.First < r.First+r.Count
}

var (
	ageingOptions    = []string{"--lastday=", "--mindays=", "--maxdays=", "--warndays=", "--inactive=", "--expiredate="}
	subordinateFiles = []string{"subuid", "subgid"}
)

// readRanges returns a user's subordinate ids in one of the files, and everyone else's.
func readRanges(file, name string) (own, others []idRange, err error) {
	text, err := disk.ReadText("/etc/" + file)
	for line := range strings.Lines(text) {
		var r idRange
		owner, rest, _ := strings.Cut(line, ":")
		if _, err := fmt.Sscanf(rest, "%d:%d", &r.First, &r.Count); err != nil || r.Count == 0 {
			continue
		} else if owner == name {
			own = append(own, r)
		} else {
			others = append(others, r)
		}
	}
	return own, others, err
}

func readRemnant(name string) (*remnant, error) {
	m := &remnant{Ranges: map[string][]idRange{}}
	row, err := readRow(passwd.Shadow, name)
	if len(row) >= 2+len(ageingOptions) {
		digest := sha256.Sum256([]byte(row[1]))
		m.Ageing, m.Password = row[2:2+len(ageingOptions)], digest[:]
	}
	for _, file := range subordinateFiles {
		own, _, unread := readRanges(file, name)
		m.Ranges[file], err = own, errors.Join(err, unread)
	}
	return m, err
}

// restore gives it to a user who has just been added. Ids that someone else has been given meanwhile stay theirs.
func (m *remnant) restore(ctx context.Context, name string) error {
	now, err := readRemnant(name)
	if err != nil {
		return err
	}
	var options []string
	for i, value := range m.Ageing {
		if now.Ageing == nil || value == now.Ageing[i] || i == 0 && !slices.Equal(m.Password, now.Password) {
			continue
		} else if value == "" {
			value = "-1"
		}
		options = append(options, ageingOptions[i]+value)
	}
	for _, option := range options {
		// Release 4.20 knows no least age of a password.
		if err := shadow(ctx, "chage", name, option); err != nil && !strings.Contains(err.Error(), "unrecognized option '--mindays") {
			return err
		}
	}
	for _, file := range subordinateFiles {
		own, others, err := readRanges(file, name)
		taken := func(r idRange) bool { return slices.ContainsFunc(others, r.overlaps) }
		if err != nil {
			return err
		} else if slices.Equal(own, m.Ranges[file]) || slices.ContainsFunc(m.Ranges[file], taken) {
			continue
		}
		options = nil
		for _, r := range own {
			options = append(options, "--del-"+file+"s="+r.String())
		}
		for _, r := range m.Ranges[file] { // usermod adds after it has deleted.
			options = append(options, "--add-"+file+"s="+r.String())
		}
		if err := shadow(ctx, "usermod", name, options...); err != nil {
			return err
		}
	}
	return nil
}
