package revoked

import (
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/sshkey"
)

// line is one line of a file of keys. Those that were taken out of a file are stored.
type line struct {
	// Text has the line's end. It is bytes, since a comment need not be UTF-8.
	Text []byte `json:"text"`
	// Index is how many lines came before it.
	Index int `json:"index"`
	// Late means that it was added after its key was revoked.
	Late bool `json:"late,omitempty"`
}

func (l line) equal(other line) bool {
	return string(l.Text) == string(other.Text) && l.Index == other.Index && l.Late == other.Late
}

// merge returns the lines that a file would have if none had been taken out. A removed line that is in the text too, as after
// a kill between saving it and writing the file, counts once.
func merge(text string, removed []line) (all []line) {
	repeats := map[string]int{}
	for _, l := range removed {
		repeats[strings.TrimSuffix(string(l.Text), "\n")]++
	}
	for present := range strings.Lines(text) {
		if bare := strings.TrimSuffix(present, "\n"); repeats[bare] > 0 {
			repeats[bare]--
			continue
		}
		for len(removed) > 0 && removed[0].Index <= len(all) {
			all, removed = append(all, removed[0]), removed[1:]
		}
		all = append(all, line{Text: []byte(present), Index: -1})
	}
	return append(all, removed...)
}

// split returns the text that belongs on the disk, and the lines that are left out of it. With late, those that are left out for
// the first time are marked.
func split(all []line, revoked sshkey.Set, late bool) (text string, removed []line) {
	var kept []line
	for i, l := range all {
		if revoked.Has(string(l.Text)) {
			removed = append(removed, line{Text: l.Text, Index: i, Late: l.Late || late && l.Index < 0})
		} else {
			kept = append(kept, l)
		}
	}
	return join(kept), removed
}

// join ends every line but the last, which stays as it is.
func join(lines []line) string {
	var text strings.Builder
	for i, l := range lines {
		if text.Write(l.Text); i < len(lines)-1 && !slices.Contains(l.Text, '\n') {
			text.WriteByte('\n')
		}
	}
	return text.String()
}
