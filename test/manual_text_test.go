package test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/manual"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

var (
	inlineCode = regexp.MustCompile("`([^`]+)`")
	// invocation finds a program where a command can begin, and its words up to the shell's next sign.
	invocation = regexp.MustCompile(`(?m)(?:^\s*|[|;(&] *|sudo | -- |admin-host )(?:[./\w]*/)?(lockstep(?:-node)?)((?: +[^\s|;&<>#)]+)+)`)
	// shorthand is how prose names a command without its program.
	shorthand = regexp.MustCompile(`^(apply|plan|get|rollout|node|token|user|delete) [a-z-]`)
	plainWord = regexp.MustCompile(`^[a-z][a-z-]*$`)
)

// mentionedCommands returns the shell blocks and inline code of all pages and of the alerts, by where they are.
func mentionedCommands(t *testing.T) map[string][]string {
	prose, code := map[string]string{rulesFile: regexp.MustCompile(`{{.*?}}`).ReplaceAllString(rig.Read(rulesFile), "NAME")}, map[string][]string{}
	for _, page := range manual.Pages(t) {
		prose[page.Path] = page.Prose
	}
	for where, text := range prose {
		for _, match := range inlineCode.FindAllStringSubmatch(strings.Join(strings.Fields(text), " "), -1) {
			if shorthand.MatchString(match[1]) {
				match[1] = "lockstep " + match[1]
			}
			code[where] = append(code[where], match[1])
		}
	}
	for _, b := range manual.Blocks(t, "sh") {
		code[b.Page] = append(code[b.Page], strings.ReplaceAll(b.Text, "\\\n", " "))
	}
	return code
}

func TestEveryCommandAndFlagInTheDocsExists(t *testing.T) {
	t.Parallel()
	helps := map[string]string{}
	help := func(command string) string {
		if words := strings.Fields(command); helps[command] == "" {
			helps[command] = rig.Execute(t, rig.Command(t, words[0], append(words[1:], "--help")...)).Stdout
		}
		return helps[command]
	}
	for where, texts := range mentionedCommands(t) {
		for _, match := range invocation.FindAllStringSubmatch(strings.Join(texts, "\n"), -1) {
			command := match[1]
			for word := range strings.FieldsSeq(match[2]) {
				word, _, _ = strings.Cut(strings.Trim(word, "[]"), "=")
				lists := func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(help(command)) }
				known := true
				switch {
				case len(word) > 1 && word[0] == '-':
					known = lists(`(?m)^ +(-\w, )?` + regexp.QuoteMeta(word) + `[ ,]`)
				case plainWord.MatchString(word) && strings.Contains(help(command), command+" [command]"):
					known = lists(`(?m)^  ` + word + ` +[A-Z]`)
					command += " " + word
				}
				if !known {
					t.Errorf("%s: %s%s: there is no %s", where, match[1], match[2], word)
					break
				}
			}
		}
	}
	rig.Equal(t, "commands were found", helps["lockstep-node install"] != "" && helps["lockstep rollout reboot"] != "", true)
}

func TestTheManualsGoIsThatOfTheExamples(t *testing.T) {
	t.Parallel()
	unindent := strings.NewReplacer("\t", "").Replace
	examples, blocks := unindent(rig.Read("../client/example_test.go")), manual.Blocks(t, "go")
	rig.Equal(t, "there is some", len(blocks) > 0, true)
	for _, b := range blocks {
		if !strings.Contains(examples, "\n"+unindent(b.Text)) {
			t.Errorf("%s:%d: this is not in client/example_test.go", b.Page, b.Line)
		}
	}
}

func TestTheManualsObjectsAreValid(t *testing.T) {
	t.Parallel()
	blocks := slices.DeleteFunc(manual.Blocks(t, "yaml"), func(b manual.Block) bool {
		return !strings.HasPrefix(b.Text, "apiVersion:") && !strings.HasPrefix(b.Text, "spec:")
	})
	rig.Equal(t, "there are some", len(blocks) > 0, true)
	for _, b := range blocks {
		if spec, ok := strings.CutPrefix(b.Text, "spec:\n  "); ok {
			b.Text = rig.Pool("worker", spec)
		}
		file := filepath.Join(t.TempDir(), "block.yaml")
		rig.Must(t, os.WriteFile(file, []byte(b.Text), 0o600))
		if r := rig.Execute(t, rig.Command(t, "lockstep", "validate", "--strict", "-f", file)); r.Code != 0 {
			t.Errorf("%s:%d: %s", b.Page, b.Line, r.Stderr)
		}
	}
}
