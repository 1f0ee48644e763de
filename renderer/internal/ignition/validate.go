package ignition

import (
	"strings"

	"github.com/coreos/ignition/v2/config/shared/errors"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"
	"github.com/coreos/ignition/v2/config/validate"
	"github.com/coreos/vcontext/path"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Finding is something that Ignition's validator objects to.
type Finding struct {
	Fatal   bool
	Message string

	path path.ContextPath
}

// Validate runs Ignition's own validation.
func Validate(cfg types.Config) []Finding {
	cfg.Ignition.Version = types.MaxVersion.String() // The library takes no other label on its types.
	var findings []Finding
	for _, entry := range validate.ValidateWithContext(cfg, nil).Entries {
		findings = append(findings, Finding{Fatal: entry.Kind.IsFatal(), Message: explain(entry.Message), path: entry.Context})
	}
	return findings
}

func (f Finding) locate(v manifest.Value) manifest.Value {
	for _, step := range f.path.Path {
		switch step := step.(type) {
		case string:
			v = v.Get(step)
		case int:
			v = v.Index(step)
		}
	}
	return v
}

// FirstBootEntry is the disk, RAID array, LUKS volume or filesystem of cfg that the finding is about.
func (f Finding) FirstBootEntry(cfg types.Config) (Entry, bool) {
	if steps := f.path.Path; len(steps) >= 3 {
		for _, section := range FirstBootSections(cfg) {
			if i, ok := steps[2].(int); ok && steps[1] == section.Key && i < len(section.Entries) {
				return section.Entries[i], true
			}
		}
	}
	return Entry{}, false
}

const throughLink = "write the path that the link leads to"

var fixes = map[string]string{
	errors.ErrBothIDAndNameSet.Error():                "keep one of them",
	errors.ErrCompressionInvalid.Error():              `write "gzip", or leave it out`,
	errors.ErrDirectoryUsedSymlink.Error():            throughLink,
	errors.ErrDuplicate.Error():                       "an earlier entry of this config has the same path, name or value, so keep one",
	errors.ErrFileUsedSymlink.Error():                 throughLink,
	errors.ErrHardLinkSpecifiesOwner.Error():          "set the owner on its target",
	errors.ErrHardLinkToDirectory.Error():             "make it a symbolic link",
	errors.ErrInvalidScheme.Error():                   `write the contents as "data:,TEXT" or "data:;base64,BASE64"`,
	errors.ErrInvalidSystemdDropinExt.Error():         `end the name in ".conf"`,
	errors.ErrInvalidSystemdExt.Error():               `end the name in its type, such as ".service"`,
	errors.ErrInvalidUrl.Error():                      `write a whole URL, such as "data:,TEXT" for contents`,
	errors.ErrLinkTargetRequired.Error():              "write the path that the link leads to",
	errors.ErrLinkUsedSymlink.Error():                 throughLink,
	errors.ErrOverwriteAndNilSource.Error():           `write contents.source ("data:," for an empty file), or remove overwrite`,
	errors.ErrPathConflictsSystemd.Error():            "keep either this entry or the one under systemd.units",
	errors.ErrUnsupportedSchemeForHTTPHeaders.Error(): "remove httpHeaders",
	errors.ErrVerificationAndNilSource.Error():        "write the source, or remove the hash",
}

// explain adds the fix to one of Ignition's messages, and replaces those that quote a unit's contents.
func explain(message string) string {
	switch {
	case fixes[message] != "":
		return message + "; " + fixes[message]
	case strings.HasPrefix(message, "invalid unit content: line too long"):
		return "the unit has a line of 2048 bytes or more; break it with a backslash, or move the command into a script"
	case strings.HasPrefix(message, "invalid unit content"):
		return "the contents are not a systemd unit; every line must be a [Section], a Key=value or a comment"
	case strings.Contains(strings.ToLower(message), "install section"):
		return message + "; add [Install] with a WantedBy= line"
	}
	return message + "; see this field in the Ignition 3.6 specification"
}
