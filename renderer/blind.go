package renderer

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
)

// Blind changes everything in the configs that may be a secret, so that it equals nothing which was ever stored. Whatever is
// then worked out from them is the same for a right guess at a secret as for a wrong one. They must not be stored afterwards.
// It returns the names of the configs that it changed.
func (o *Objects) Blind() map[string]bool {
	b, blinded := blinder{salt: rand.Text(), contents: o.Contents}, map[string]bool{}
	for _, c := range o.Configs {
		b.changed = false
		b.config(c)
		blinded[c.Name()], c.config.Blinded = b.changed, b.changed
	}
	return blinded
}

type blinder struct {
	salt     string
	contents map[string][]byte
	changed  bool
}

func (b *blinder) config(c *Config) {
	spec := &c.config.Spec
	cfg := &spec.Ignition
	for i := range cfg.Storage.Files {
		file := &cfg.Storage.Files[i]
		b.reference(&file.Contents.Source)
		b.hash(&file.Contents.Verification.Hash)
		for j := range file.Append {
			b.reference(&file.Append[j].Source)
			b.hash(&file.Append[j].Verification.Hash)
		}
	}
	for i := range cfg.Systemd.Units {
		unit := &cfg.Systemd.Units[i]
		b.reference(&unit.Contents)
		for j := range unit.Dropins {
			b.reference(&unit.Dropins[j].Contents)
		}
	}
	for i := range cfg.Passwd.Users {
		b.replace(&cfg.Passwd.Users[i].PasswordHash, "$6$")
	}
	for i := range cfg.Passwd.Groups {
		b.replace(&cfg.Passwd.Groups[i].PasswordHash, "$6$")
	}
	for i := range cfg.Storage.Luks {
		key := &cfg.Storage.Luks[i].KeyFile
		b.replace(&key.Source, "data:,")
		key.Compression, key.HTTPHeaders, key.Verification.Hash = nil, nil, nil
		clevis := &cfg.Storage.Luks[i].Clevis
		b.replace(&clevis.Custom.Config, "")
		for j := range clevis.Tang {
			clevis.Tang[j].URL = "https://" + b.digest(clevis.Tang[j].URL)
		}
	}
	b.replace(&cfg.Ignition.Proxy.HTTPProxy, "https://")
	b.replace(&cfg.Ignition.Proxy.HTTPSProxy, "https://")
	blindArguments(b, spec.KernelArguments)
	blindArguments(b, cfg.KernelArguments.ShouldExist)
	blindArguments(b, cfg.KernelArguments.ShouldNotExist)
	spec.Extras.Values = b.values(spec.Extras.Values)
	for name, own := range spec.Extras.NodeValues {
		spec.Extras.NodeValues[name] = b.values(own)
	}
	for i, source := range c.config.Sources {
		if blob.Valid(source.Digest) {
			c.config.Sources[i].Digest = b.digest(source.Digest)
		}
	}
	for i := range spec.Extras.Rules {
		rule := &spec.Extras.Rules[i]
		// A default's command is changed too, since spec.lockstep can call any rule a default.
		rule.Check = b.command(rule.Check)
		rule.Actions = slices.Clone(rule.Actions) // Entries share the list of their config.
		for j := range rule.Actions {
			rule.Actions[j].Command = b.command(rule.Actions[j].Command)
		}
	}
}

// values adds a key that no stored values have. Their own templates can still be tried with the others.
func (b *blinder) values(values extras.Values) extras.Values {
	if len(values) == 0 {
		return values
	}
	return values.Over(extras.Values{b.digest(""): `""`})
}

// command changes the arguments, and how many there are. The program is no secret.
func (b *blinder) command(command extras.Command) extras.Command {
	if len(command) == 0 {
		return nil
	}
	return extras.Command{command[0], b.digest(strings.Join(command, "\x00"))}
}

func (b *blinder) digest(of string) string {
	b.changed = true
	sum := sha256.Sum256([]byte(b.salt + of))
	return hex.EncodeToString(sum[:])
}

// reference gives contents another digest.
func (b *blinder) reference(ref **string) {
	if old := content.Blob(*ref).GetDigest(); old != "" {
		digest := b.digest(old)
		b.contents[digest] = b.contents[old]
		*ref = new(strings.Replace(**ref, old, digest, 1))
	}
}

// hash changes that of a remote file, which makes the file differ whatever its URL and headers are.
func (b *blinder) hash(hash **string) { b.replace(hash, "sha256-") }

func (b *blinder) replace(value **string, prefix string) {
	if *value != nil {
		*value = new(prefix + b.digest(**value))
	}
}

func blindArguments[T ~string](b *blinder, arguments []T) {
	for i, argument := range arguments {
		words := strings.Fields(string(argument))
		for j, word := range words {
			if text.Argument(word) != word {
				words[j] = word + b.digest(word)
			}
		}
		arguments[i] = T(strings.Join(words, " "))
	}
}
