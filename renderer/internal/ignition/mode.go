package ignition

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

const (
	// specialBits are set-uid, set-gid and sticky.
	specialBits = 0o7000
	sticky      = 0o1000
)

// hasSpecialBits reports whether a config has a mode that only spec 3.6 can carry.
func hasSpecialBits(cfg types.Config) bool {
	special := func(mode *int) bool { return mode != nil && *mode&specialBits != 0 }
	return slices.ContainsFunc(cfg.Storage.Files, func(f types.File) bool { return special(f.Mode) }) ||
		slices.ContainsFunc(cfg.Storage.Directories, func(d types.Directory) bool { return special(d.Mode) })
}

// mode checks a mode, and returns what it means in the version that the config declares.
func (r Reader) mode(mode *int, at manifest.Value) *int {
	if mode == nil {
		return nil
	}
	m := *mode
	decimal := !strings.HasPrefix(at.Text(), "0")
	switch meant, slip := meantAsOctal(m); {
	case decimal && slip:
		grants := "it really grants " + describeMode(m)
		if m > 0o7777 {
			grants = "it is out of range"
		}
		at.Refusef(m > 0o777, "mode %d looks like octal written as decimal: %s; for %s write 0%d in YAML, or %d in JSON",
			m, grants, permissions(meant), m, meant)
	case m < 0 || m > 0o7777:
		at.Errorf("mode %d is out of range; write one from 0 to 07777, which is 4095 in JSON", m)
	case m&specialBits != 0 && r.specialBitsNeed != "":
		mode = new(m &^ specialBits)
		at.Warnf("the declared version has no set-uid, set-gid or sticky bits, so as in Ignition the mode is %s; "+
			"for %s declare version %s", describeMode(*mode), permissions(m), r.specialBitsNeed)
	case isOdd(m):
		fix := "a leading zero means octal, and no leading zero decimal"
		if digits, _ := strconv.Atoi(strconv.FormatInt(int64(m), 8)); !decimal && digits <= 0o777 && !isOdd(digits) {
			fix = fmt.Sprintf("for %s write %04o or %d", permissions(digits), digits, digits)
		}
		at.Warnf("the mode is unusual: it grants %s; %s", describeMode(m), fix)
	}
	return mode
}

// octalInDecimal are the usual modes that are still below 0777, and not usual, when their leading zero is forgotten.
var octalInDecimal = []int{400, 440, 444, 500}

// meantAsOctal reads the decimal digits of a mode as octal, and says whether that is what its author must have meant.
// Without this, `mode: 2755` would make a set-uid file.
func meantAsOctal(mode int) (meant int, slip bool) {
	parsed, err := strconv.ParseUint(strconv.Itoa(mode), 8, 12)
	switch meant = int(parsed); {
	case err != nil:
		return 0, false
	case mode <= 0o777:
		return meant, slices.Contains(octalInDecimal, mode)
	case meant <= 0o777, mode > 0o7777:
		return meant, true
	}
	return meant, isOdd(mode&0o777) && !isOdd(meant)
}

// isOdd reports whether a mode gives others what it denies the owner, or lets them write what they cannot read. With
// the sticky bit, the latter is the usual mode of a spool directory.
func isOdd(mode int) bool {
	owner, group, other := mode>>6&7, mode>>3&7, mode&7
	return (group|other)&^owner != 0 || mode&sticky == 0 && (group&6 == 2 || other&6 == 2)
}

func describeMode(mode int) string { return fmt.Sprintf("0%03o (%s)", mode, permissions(mode)) }

// permissions spells a mode as ls does.
func permissions(mode int) string {
	letters := []byte(fs.FileMode(mode & 0o777).String()[1:])
	for i, special := range []string{"sS", "sS", "tT"} {
		switch execute := &letters[3*i+2]; {
		case mode&(0o4000>>i) == 0:
		case *execute == 'x':
			*execute = special[0]
		default:
			*execute = special[1]
		}
	}
	return string(letters)
}
