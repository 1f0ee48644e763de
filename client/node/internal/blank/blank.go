// Package blank takes the values of secrets out of what a node says and logs.
package blank

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

// Mark stands where a secret was.
const Mark = "[secret]"

const (
	// run is how many bytes in a row must be a secret's to be taken for part of it. Output is cut, joined and quoted on its way
	// here, so a search for whole values would miss most of a key.
	run = 8
	// tiny is the length up to which a value is blanked only as a word of its own. Other words have it by chance, and to blank it
	// there would garble them, and so tell the value.
	tiny = 3
	// kept is how many values of one secret are remembered. A service that was not restarted still has an earlier one, and
	// so does the machine's journal.
	kept = 8
)

// Secrets are the values that must not show. The zero value has none, and so has nil.
type Secrets struct {
	mu     sync.Mutex
	byName map[string][]spellings
}

// spellings are the forms in which one value may be printed. The first is the value itself.
type spellings []string

// spell has each form that a template can give a value, since an escape every few bytes leaves no run to be found.
func spell(value []byte) spellings {
	trimmed := string(bytes.TrimSpace(value))
	inJSON, _ := json.Marshal(trimmed) // A string always can be.
	inQuotes := strconv.Quote(trimmed)
	all := spellings{
		string(value), trimmed, text.Line(trimmed), string(inJSON[1 : len(inJSON)-1]), inQuotes[1 : len(inQuotes)-1],
		strings.ReplaceAll(trimmed, "'", `'\''`), strings.ReplaceAll(url.QueryEscape(trimmed), "+", "%20"),
		base64.StdEncoding.EncodeToString(value), base64.StdEncoding.EncodeToString([]byte(trimmed)),
	}
	// Within a longer text, such as the user and password of an HTTP header, base64 depends on where the value starts.
	for skip := range min(3, len(trimmed)) {
		rest := trimmed[skip:]
		all = append(all, base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
	}
	// A journal takes each line by itself, and a short one has no run. One of punctuation alone, such as a brace, tells nothing.
	for line := range strings.Lines(trimmed) {
		if line = strings.TrimSpace(line); len(line) < run && strings.IndexFunc(line, isAlphanumeric) >= 0 {
			all = append(all, line)
		}
	}
	var distinct spellings
	seen := map[string]bool{}
	for _, spelling := range all {
		if !seen[spelling] {
			distinct, seen[spelling] = append(distinct, spelling), true
		}
	}
	return distinct
}

func isAlphanumeric(r rune) bool { return unicode.In(r, unicode.Letter, unicode.Digit) }

// Add makes a value one that must not show.
func (s *Secrets) Add(name string, value []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName == nil {
		s.byName = map[string][]spellings{}
	}
	others := slices.DeleteFunc(s.byName[name], func(known spellings) bool { return known[0] == string(value) })
	s.byName[name] = append(others[max(len(others)-kept+1, 0):], spell(value))
}

// In returns a message with Mark in place of each stretch that comes from a secret.
func (s *Secrets) In(message string) string { return s.Lines([]string{message})[0] }

// Lines is In for many lines at the cost of one, and also finds a secret that goes on from one line to the next.
func (s *Secrets) Lines(lines []string) []string {
	known := s.spellings()
	if len(known) == 0 {
		return lines
	}
	found := newFinder(strings.Join(lines, "\n"))
	for _, spelling := range known {
		found.look(spelling)
	}
	blanked, hidden := make([]string, len(lines)), found.result(chanceWords(known))
	for n, line := range lines {
		var out strings.Builder
		for i := range len(line) {
			if !hidden[i] {
				out.WriteByte(line[i])
			} else if i == 0 || !hidden[i-1] {
				out.WriteString(Mark)
			}
		}
		blanked[n], hidden = strings.ToValidUTF8(out.String(), "?"), hidden[min(len(line)+1, len(hidden)):]
	}
	return blanked
}

// spellings is a copy, so that a long search keeps no one else from logging.
func (s *Secrets) spellings() (all spellings) {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, values := range s.byName {
		all = append(all, slices.Concat(values...)...)
	}
	return all
}

// finder notes which bytes of a message are a secret's. It indexes the message, which is far shorter than a secret may be.
type finder struct {
	message string
	starts  map[string][]int
	// hidden has the whole spellings, and inRun the runs.
	hidden, inRun []bool
}

func newFinder(message string) *finder {
	f := &finder{message, map[string][]int{}, make([]bool, len(message)), make([]bool, len(message))}
	for i := 0; i+run <= len(message); i++ {
		f.starts[message[i:i+run]] = append(f.starts[message[i:i+run]], i)
	}
	return f
}

func (f *finder) look(spelling string) {
	if whole := strings.Trim(spelling, " "); strings.Contains(f.message, whole) {
		for i := range f.message {
			if strings.HasPrefix(f.message[i:], whole) && (len(whole) > tiny || !f.inWord(i-1) && !f.inWord(i+len(whole))) {
				mark(f.hidden[i : i+len(whole)])
			}
		}
	}
	for i := 0; i+run <= len(spelling); i++ {
		for _, start := range f.starts[spelling[i:i+run]] {
			mark(f.inRun[start : start+run])
		}
		delete(f.starts, spelling[i:i+run])
	}
}

// inWord says whether the message has an ASCII letter or digit at a place.
func (f *finder) inWord(i int) bool {
	return i >= 0 && i < len(f.message) && f.message[i] <= unicode.MaxASCII && isAlphanumeric(rune(f.message[i]))
}

// result says which bytes to hide. A gap in a known sentence tells what stood there, such as a word of a passphrase. So a part of
// a value stays if it is there by chance, or is a run only with the spaces beside it.
func (f *finder) result(byChance func(part string) bool) []bool {
	for start := 0; start < len(f.message); {
		end := start
		for end < len(f.message) && f.inRun[end] {
			end++
		}
		part := strings.Trim(f.message[start:end], " ")
		hidden := f.hidden[start+strings.Index(f.message[start:end], part):][:len(part)]
		if len(part) >= run && slices.Contains(hidden, false) && !byChance(part) {
			mark(hidden)
		}
		start = end + 1
	}
	return f.hidden
}

func mark(bytes []bool) {
	for i := range bytes {
		bytes[i] = true
	}
}
