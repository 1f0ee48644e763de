package machine

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Hash names what a spec puts on a machine, in 32 hex digits.
//
// A change to the form below renames every rendered config, and so starts a rollout on every fleet that upgrades. A
// new field gets a new label and writes nothing while it is unset; nothing else may change.
func Hash(spec *lockstepv1.MachineSpec) string {
	sum := sha256.Sum256(describe(spec))
	return hex.EncodeToString(sum[:16])
}

func describe(spec *lockstepv1.MachineSpec) []byte {
	var f form
	for _, file := range spec.GetFiles() {
		f.line("file", file.GetPath())
		plain(&f, "mode", file.GetMode())
		f.owners(file.GetUser(), file.GetGroup())
		f.keep(file.GetKeep())
		f.blob("contents", file.GetContents())
		for _, fragment := range file.GetAppends() {
			f.blob("append", fragment)
		}
		f.rule(file.GetRule())
	}
	for _, directory := range spec.GetDirectories() {
		f.line("directory", directory.GetPath())
		plain(&f, "mode", directory.GetMode())
		f.owners(directory.GetUser(), directory.GetGroup())
		f.keep(directory.GetKeep())
		plain(&f, "overwrite", directory.GetKeep() == nil)
		f.rule(directory.GetRule())
	}
	for _, link := range spec.GetLinks() {
		f.line("link", link.GetPath())
		plain(&f, "target", link.GetTarget())
		plain(&f, "hard", link.GetHard())
		f.owners(link.GetUser(), link.GetGroup())
		f.rule(link.GetRule())
	}
	for _, unit := range spec.GetUnits() {
		f.line("unit", unit.GetName())
		f.blob("contents", unit.GetContents())
		optional(&f, "enabled", unit.Enabled)
		optional(&f, "mask", unit.Mask)
		f.rule(unit.GetRule())
		for _, dropin := range unit.GetDropins() {
			f.line("dropin", dropin.GetName())
			f.blob("contents", dropin.GetContents())
			f.rule(dropin.GetRule())
		}
	}
	for _, user := range spec.GetUsers() {
		f.user(user)
	}
	for _, group := range spec.GetGroups() {
		f.line("group", group.GetName())
		optional(&f, "gid", group.Gid)
		optional(&f, "password-hash", group.PasswordHash)
		plain(&f, "system", group.GetSystem())
		plain(&f, "absent", group.GetAbsent())
	}
	f.list("kernel-argument", spec.GetKernelArguments())
	f.list("absent-kernel-argument", spec.GetAbsentKernelArguments())
	plain(&f, "os-image", spec.GetOsImage())
	plain(&f, "extensions-image", spec.GetExtensionsImage())
	f.list("extension", spec.GetExtensions())
	plain(&f, "kernel-type", spec.GetKernelType())
	plain(&f, "fips", spec.GetFips())
	f.blob("first-boot", spec.GetFirstBoot())
	for _, p := range spec.GetPackages() {
		f.line("package", p.GetName())
		plain(&f, "version", p.GetVersion())
		plain(&f, "absent", p.GetAbsent())
	}
	for _, absent := range spec.GetAbsentPaths() {
		f.line("absent-path", absent.GetPath())
		f.rule(absent.GetRule())
	}
	plain(&f, "values", spec.GetValues())
	return f
}

// form is a run of lines "label length:value". The length keeps any value from passing for further lines.
type form []byte

func (f *form) line(label, value string) {
	*f = fmt.Appendf(*f, "%s %d:%s\n", label, len(value), value)
}

func (f *form) list(label string, values []string) {
	for _, value := range values {
		f.line(label, value)
	}
}

func (f *form) blob(label string, blob *lockstepv1.Blob) {
	// The URL counts, although it is not on the machine: nodes must learn of a new one when the old one is gone.
	if remote := blob.GetRemote(); remote != nil {
		f.line(label+"-url", remote.GetUrl())
		f.line("hash", remote.GetHash())
		plain(f, "gzip", remote.GetGzip())
		for _, header := range remote.GetHeaders() {
			f.line("header", header.GetName())
			f.line("value", header.GetValue())
		}
	} else if blob.GetSecret() != "" {
		f.line(label+"-secret", blob.GetSecret())
	} else if blob != nil {
		f.line(label, fmt.Sprintf("%s/%d", blob.GetDigest(), blob.GetSize()))
		plain(f, "template", blob.GetTemplate())
	}
}

func (f *form) owners(user, group *lockstepv1.Owner) {
	plain(f, "user-id", user.GetId())
	plain(f, "user-name", user.GetName())
	plain(f, "group-id", group.GetId())
	plain(f, "group-name", group.GetName())
}

func (f *form) keep(keep *lockstepv1.Keep) {
	plain(f, "keep-mode", keep.GetMode())
	plain(f, "keep-user", keep.GetUser())
	plain(f, "keep-group", keep.GetGroup())
}

func (f *form) user(user *lockstepv1.User) {
	f.line("user", user.GetName())
	optional(f, "uid", user.Uid)
	optional(f, "password-hash", user.PasswordHash)
	f.list("ssh-key", user.GetSshAuthorizedKeys())
	optional(f, "gecos", user.Gecos)
	optional(f, "home", user.HomeDir)
	optional(f, "shell", user.Shell)
	optional(f, "primary-group", user.PrimaryGroup)
	f.list("member-of", user.GetGroups())
	plain(f, "system", user.GetSystem())
	plain(f, "no-create-home", user.GetNoCreateHome())
	plain(f, "no-user-group", user.GetNoUserGroup())
	plain(f, "no-log-init", user.GetNoLogInit())
	plain(f, "absent", user.GetAbsent())
	plain(f, "ssh-keys-exclusive", user.GetSshKeysExclusive())
}

func (f *form) rule(rule *lockstepv1.Rule) {
	if rule == nil {
		return
	}
	f.line("rule", fmt.Sprint(int32(rule.GetOrigin())))
	for _, action := range rule.GetActions() {
		f.line("action", fmt.Sprint(int32(action.GetType())))
		plain(f, "action-unit", action.GetUnit())
		f.list("action-command", action.GetCommand())
		plain(f, "if-in-use", action.GetIfInUse())
	}
	f.list("check", rule.GetCheck())
}

type scalar interface{ string | uint32 | bool }

// plain writes a field whose zero value means unset.
func plain[T scalar](f *form, label string, value T) {
	var zero T
	if value != zero {
		optional(f, label, &value)
	}
}

func optional[T scalar](f *form, label string, value *T) {
	if value != nil {
		f.line(label, fmt.Sprint(*value))
	}
}
