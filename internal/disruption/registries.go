package disruption

import (
	"bytes"
	"maps"
	"slices"

	"github.com/pelletier/go-toml/v2"
)

// registriesConf is containers-registries.conf(5). A file with any other key is not understood, and so drains.
type registriesConf struct {
	Search            []string          `toml:"unqualified-search-registries"`
	ShortNameMode     string            `toml:"short-name-mode"`
	CredentialHelpers []string          `toml:"credential-helpers"`
	Aliases           map[string]string `toml:"aliases"`
	Registries        []registry        `toml:"registry"`
}

type registry struct {
	Prefix     string   `toml:"prefix"`
	Location   string   `toml:"location"`
	Insecure   bool     `toml:"insecure"`
	Blocked    bool     `toml:"blocked"`
	DigestOnly bool     `toml:"mirror-by-digest-only"`
	Mirrors    []mirror `toml:"mirror"`
}

type mirror struct {
	Location string `toml:"location"`
	Insecure bool   `toml:"insecure"`
	Pull     string `toml:"pull-from-mirror"`
}

// onlyAddsRegistries says whether every image name that resolved before the change resolves to the same image after it.
func onlyAddsRegistries(change Change) bool {
	if change.Contents == nil {
		return false
	}
	beforeText, afterText, err := change.Contents()
	var before, after registriesConf
	if err != nil || !parseRegistries(beforeText, &before) || !parseRegistries(afterText, &after) {
		return false
	}
	if !hasPrefix(after.Search, before.Search) || after.ShortNameMode != before.ShortNameMode ||
		!slices.Equal(after.CredentialHelpers, before.CredentialHelpers) || !maps.Equal(after.Aliases, before.Aliases) {
		return false
	}
	type key struct{ prefix, location string }
	old := map[key]registry{}
	for _, r := range before.Registries {
		old[key{r.Prefix, r.Location}] = r
	}
	for _, r := range after.Registries {
		was, existed := old[key{r.Prefix, r.Location}]
		delete(old, key{r.Prefix, r.Location})
		if !existed {
			if r.Prefix != "" && r.Prefix != r.Location {
				return false // It sends a name somewhere else.
			}
			was.DigestOnly = r.DigestOnly
		}
		if r.Insecure != was.Insecure || r.Blocked != was.Blocked || r.DigestOnly != was.DigestOnly || !hasPrefix(r.Mirrors, was.Mirrors) {
			return false
		}
		for _, added := range r.Mirrors[len(was.Mirrors):] {
			if !r.DigestOnly && added.Pull != "digest-only" {
				return false
			}
		}
	}
	return len(old) == 0
}

func parseRegistries(text []byte, into *registriesConf) bool {
	return toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(into) == nil
}

func hasPrefix[T comparable](s, prefix []T) bool {
	return len(s) >= len(prefix) && slices.Equal(s[:len(prefix)], prefix)
}
