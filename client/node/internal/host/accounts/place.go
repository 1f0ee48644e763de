package accounts

import (
	"path"
	"strings"
)

// These are under a user's home.
const (
	defaultFile  = ".ssh/authorized_keys"
	ignitionFile = ".ssh/authorized_keys.d/ignition"
)

// place is a file for a user's keys as sshd names it, and the user's home at the time.
type place struct {
	Path string `json:"path"`
	Home string `json:"home"`
}

func (u user) place(file string) place {
	home := path.Join("/", u.home)
	if !path.IsAbs(file) {
		file = path.Join(home, file)
	}
	return place{path.Clean(file), home}
}

// whole says whether all of the file is Lockstep's. In any other, only the marked lines are.
func (p place) whole() bool { return p.Path == path.Join(p.Home, ignitionFile) }

// mark ends each of Lockstep's lines, where sshd takes it for a comment. A pair of lines around a block would not survive
// the programs that sort or filter such files. It has the name because two users can have one home.
func mark(name string) string { return " lockstep-managed:" + name }

// split returns Lockstep's keys in a file's text, and all the rest as it is.
func (p place) split(text, name string) (keys, rest string) {
	if p.whole() {
		return strings.TrimSuffix(text, "\n"), ""
	}
	var ours []string
	var others strings.Builder
	for line := range strings.Lines(text) {
		if key, marked := strings.CutSuffix(strings.TrimRight(line, " \t\r\n"), mark(name)); marked {
			ours = append(ours, key)
		} else {
			others.WriteString(line)
		}
	}
	return strings.Join(ours, "\n"), others.String()
}

// merge returns a file's text with these keys as Lockstep's. They come first, so that nothing need be added to a last line
// that has no end.
func (p place) merge(text, name, keys string) string {
	now, rest := p.split(text, name)
	if now == keys && keys != "" {
		return text
	}
	var b strings.Builder
	for key := range strings.Lines(keys) {
		if b.WriteString(strings.TrimSuffix(key, "\n")); !p.whole() {
			b.WriteString(mark(name))
		}
		b.WriteString("\n")
	}
	return b.String() + rest
}
