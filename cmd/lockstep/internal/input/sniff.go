package input

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/renderer"
)

var (
	// ownExtensions are those of Butane and Ignition, so a mistake in such a file is never a reason to skip it.
	ownExtensions  = []string{".bu", ".butane", ".fcc", ".rcc", ".ign"}
	dataExtensions = []string{".yaml", ".yml", ".json"}
	// spareExtensions mark what may look like a config and is not meant to be applied.
	spareExtensions = []string{
		".bak", ".backup", ".old", ".orig", ".rej", ".save", ".swp", ".tmp", ".rpmnew", ".rpmsave", ".disabled", ".off",
		".example", ".sample", ".dist", ".in", ".j2", ".tmpl", ".tpl", ".tftpl", ".template", ".md", ".adoc", ".rst",
	}
)

const (
	isSpare = "its name marks it as a backup, a template or a text"
	isOther = "it is not a config or a pool"
)

// sniffed is how much of a file with any other extension is looked at.
const sniffed = 1 << 20

var (
	// Every document that Lockstep reads has one of these words, in some case.
	words = []string{"machineconfig", "kubeletconfig", "containerruntimeconfig", "variant", "ignition"}
	// unreadKind finds the documents that the renderer refuses, as OpenShift would configure machines by them.
	unreadKind = regexp.MustCompile(`kind["']?\s*:\s*["']?(?:` +
		strings.ToLower(strings.Join(renderer.UnreadKinds(), "|")) + `)(?:list)?\b`)
	// opening is how such a document starts, and a script or a text does not.
	opening = regexp.MustCompile(`^(?:\s|\x{feff}|#.*\n|---|%yaml.*\n)*(?:\{\s*"|\[\s*\{|(?:- +)?` +
		`(?:apiversion|kind|metadata|spec|items|var[a-z]{3,5}|version|ignition|storage|systemd|passwd|openshift|kernel_?arguments|` +
		`name|pools|packages|on_change):\s)`)
	// A config whose variant or ignition key is misspelt has none of the words, but it has these keys.
	versionKey = keyPattern("version")
	sectionKey = keyPattern("storage|systemd|passwd|kernel_?arguments|boot_device|grub|openshift|pools|on_change")
)

// keyPattern matches a key that may be at the top level. It passes over the indented keys of YAML, which many a template for
// another tool has, and which would be refused for its syntax.
func keyPattern(names string) *regexp.Regexp {
	return regexp.MustCompile(`(?m)(?:^\x{feff}?|["']|[{,]\s*)(?:` + names + `)["']?[ \t]*:`)
}

// whySkip says why a folder's file is not worth parsing, or nothing if it is.
func whySkip(path string) (string, error) {
	switch {
	case hasExtension(path, ownExtensions):
		return "", nil
	case hasExtension(path, spareExtensions), strings.HasSuffix(path, "~"), strings.HasSuffix(path, "#"):
		return isSpare, nil
	}
	isData, size := hasExtension(path, dataExtensions), int64(sniffed)
	if isData {
		size = limit + 1
	}
	data, err := readAtMost(path, nil, size)
	if err != nil {
		return "", unreadable(path, err)
	}
	data, notText := text.Decode(data)
	if isData && (notText != nil || len(bytes.TrimSpace(data)) == 0) {
		// It may hold a config, or have held one, which a prune would delete if the renderer did not get to see the file.
		return "", nil
	}
	data = bytes.ToLower(data)
	has := func(word string) bool { return bytes.Contains(data, []byte(word)) }
	head := data[:min(len(data), sniffed)]
	if (isData || opening.Match(data)) &&
		(slices.ContainsFunc(words, has) || unreadKind.Match(data) || versionKey.Match(head) && sectionKey.Match(head)) {
		return "", nil
	}
	if notText != nil {
		return "it is not text in UTF-8, or in UTF-16 with a byte order mark", nil
	}
	return isOther, nil
}
