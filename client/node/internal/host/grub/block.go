package grub

import (
	"os"
	"regexp"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// The scripts that a grub.cfg may read, and that belong to the machine's administrator.
const (
	customScript = "custom.cfg"
	// userScript is the only one that the static grub.cfg of bootupd before 0.2.28 reads. It may hold GRUB2_PASSWORD, and is
	// read before the entries are made.
	userScript = "user.cfg"
)

// These name Lockstep's blocks in a script. A trial's is written last, and so has the last word.
const (
	trialBlock    = "lockstep"
	fallbackBlock = "lockstep fallback"
)

var (
	readsCustom = regexp.MustCompile(`(?m)^[^#\n]*\bsource\s.*/custom\.cfg\b`)
	readsUser   = regexp.MustCompile(`(?m)^[^#\n]*\bsource\s.*/user\.cfg\b`)
	setsDefault = regexp.MustCompile(`(?m)^[^#\n]*\bset\s+default=`)
)

// script returns the name of the script that can choose the default entry, or "" if grub.cfg reads none.
func (d Dir) script() (string, error) {
	menu, err := os.ReadFile(d.path("grub.cfg"))
	if readsCustom.Match(menu) {
		return customScript, err
	}
	if reads := readsUser.FindAllIndex(menu, -1); reads != nil && !setsDefault.Match(menu[reads[len(reads)-1][1]:]) {
		return userScript, err
	}
	return "", err
}

func (d Dir) setScript(script string) error { return d.setBlock(trialBlock, script) }

// setBlock replaces one of Lockstep's blocks, and leaves the rest as it is. It takes the block out of the script that is not
// read, since grub.cfg may have changed during the trial.
func (d Dir) setBlock(name, script string) error {
	read, _ := d.script() // A block must go even if grub.cfg cannot be read.
	for _, file := range []string{customScript, userScript} {
		text, err := disk.ReadText(d.path(file))
		if err != nil {
			return err
		}
		text = withoutBlock(text, name)
		if script != "" && (file == userScript) == (read == userScript) {
			text = withBlock(text, name, script)
		}
		if err := replace(d.path(file), text); err != nil {
			return err
		}
	}
	tryFlush(string(d))
	return nil
}

func marks(name string) (begin, end string) {
	return "### BEGIN " + name + " ###\n", "### END " + name + " ###"
}

// withBlock ends in a newline only if the text did, so that withoutBlock can give back the very bytes that a config may manage.
func withBlock(text, name, script string) string {
	begin, end := marks(name)
	if text != "" && !strings.HasSuffix(text, "\n") {
		return text + "\n" + begin + script + end
	}
	return text + begin + script + end + "\n"
}

func withoutBlock(text, name string) string {
	begin, end := marks(name)
	before, rest, found := strings.Cut(text, begin)
	if !found {
		return text
	}
	_, after, ended := strings.Cut(rest, end)
	if ended && after == "" {
		return strings.TrimSuffix(before, "\n")
	}
	return before + strings.TrimPrefix(after, "\n")
}
