package journal

import (
	"encoding/json"
	"maps"
)

type members map[string]json.RawMessage

// foreign is what a later release wrote to the journal and this one does not know.
type foreign struct {
	state, attempt members
	attemptID      string
}

// split returns the members of a journal, and those of its attempt.
func split(data []byte) (state, attempt members, err error) {
	if err = json.Unmarshal(data, &state); err == nil && state["attempt"] != nil {
		err = json.Unmarshal(state["attempt"], &attempt)
	}
	return state, attempt, err
}

func splitState(s State) (state, attempt members, err error) {
	data, err := json.Marshal(s)
	if err != nil {
		return nil, nil, err
	}
	return split(data)
}

// foreignIn finds the members of a journal's text that did not make it into its state.
func foreignIn(data []byte, s State) (f foreign, err error) {
	state, attempt, err := splitState(s)
	if err != nil {
		return f, err
	}
	f.attemptID = s.Attempt.ID
	f.state, f.attempt, err = split(data)
	maps.DeleteFunc(f.state, func(name string, _ json.RawMessage) bool { return state[name] != nil })
	maps.DeleteFunc(f.attempt, func(name string, _ json.RawMessage) bool { return attempt[name] != nil })
	return f, err
}

// encode returns the journal's text for a state. An attempt's foreign members end with it.
func (f foreign) encode(s State) ([]byte, error) {
	if len(f.state)+len(f.attempt) == 0 {
		return json.MarshalIndent(s, "", "  ")
	}
	state, attempt, err := splitState(s)
	if err != nil {
		return nil, err
	}
	if attempt != nil && s.Attempt.ID == f.attemptID {
		if state["attempt"], err = json.Marshal(over(f.attempt, attempt)); err != nil {
			return nil, err
		}
	}
	return json.MarshalIndent(over(f.state, state), "", "  ")
}

func over(base, top members) members {
	all := members{}
	maps.Copy(all, base)
	maps.Copy(all, top)
	return all
}
