package accounts

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

const recordsFile = "/accounts.json"

// record is what the host's own files cannot tell about an account. An intent is saved before it is acted on, because
// shadow-utils replace their files one at a time, and a second run does not finish what a killed one began.
type record struct {
	host.Account
	// Keys were last set, and Places are all the files that may hold some.
	Keys   string  `json:"keys,omitempty"`
	Places []place `json:"places,omitempty"`

	// Exclusive means that the user's other keys are taken out of their files. SetAside has those, by file.
	Exclusive bool                `json:"exclusive,omitempty"`
	SetAside  map[string][]string `json:"setAside,omitempty"`
	// ID is the one that Lockstep chose, or that the account had when it was deleted. No other account is given it unasked.
	ID string `json:"id,omitempty"`
	// OwnGroup means that the group of the same name was made for this user, and goes with it.
	OwnGroup bool `json:"ownGroup,omitempty"`
	// Home is what a deleted user left, and ClosedMode its mode before another account was given the user's id.
	Home       string `json:"home,omitempty"`
	ClosedMode uint32 `json:"closedMode,omitempty"`
	// Remnant is set while a user is deleted.
	Remnant *remnant `json:"remnant,omitempty"`
	// Members are those of a deleted group.
	Members []string `json:"members,omitempty"`

	// The rest are intents.
	Adding      bool `json:"adding,omitempty"`
	FillingHome bool `json:"fillingHome,omitempty"`
	Removing    bool `json:"removing,omitempty"`
	// Former has the ids that a user's files may still have, or the one that a group's users may.
	Former *host.Owner `json:"former,omitempty"`
	// Spared is a group that userdel takes along, and that must come back.
	Spared host.Settings `json:"spared,omitempty"`

	state string
}

func readRecords(state string) (map[string]*record, error) {
	records, file := map[string]*record{}, filepath.Join(state, recordsFile)
	text, err := disk.ReadText(file)
	if err != nil || text == "" {
		return records, err
	}
	if err := json.Unmarshal([]byte(text), &records); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	for _, r := range records {
		r.state = state
	}
	return records, nil
}

func (a accounts) recall(account host.Account) (*record, error) {
	records, err := readRecords(a.state)
	if r := records[account.String()]; err != nil || r != nil {
		return r, err
	}
	return &record{Account: account, state: a.state}, nil
}

func (r *record) save() error {
	records, err := readRecords(r.state)
	if err != nil {
		return err
	}
	old, known := records[r.String()]
	if !known {
		old = &record{Account: r.Account, state: r.state}
	}
	if reflect.DeepEqual(old, r) {
		return nil
	}
	records[r.String()] = r
	data, err := json.Marshal(records)
	if err != nil {
		return err
	}
	return disk.Rewrite(filepath.Join(r.state, recordsFile), data)
}
