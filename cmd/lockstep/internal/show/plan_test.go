package show

import (
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// planOf has a text wherever a plan can have a user's.
func planOf(s string) *pb.PlanResponse {
	some, details := []string{s}, []*pb.Detail{{Name: s, After: s, Config: s}}
	differences := []*pb.Difference{{
		Kind: "file", Name: s, Result: "removed", Config: s, Overrides: some, Rule: s, Details: details, Diff: " " + s + "\n", Omitted: s,
	}}
	return &pb.PlanResponse{
		Changed: true, Objects: []*pb.ObjectChange{{Kind: "config", Name: s, Result: "created"}}, Rules: details,
		Warnings: []*pb.Diagnostic{{Severity: pb.Severity_SEVERITY_WARNING, File: s, Message: s}},
		Moves:    []*pb.PoolMove{{From: s, Nodes: some, Message: s}},
		Pools: []*pb.PoolPlan{{Name: s, Target: s, Held: s, Notes: some, Settings: details, Differences: differences, Forecasts: []*pb.Forecast{{
			Nodes: some, Current: s, PreviousPool: s, Doubts: some, Causes: []*pb.Cause{{Rule: s, Changes: some}}, Differences: differences,
		}}}},
	}
}

var (
	codeSpan = regexp.MustCompile("`[^`]+`")
	ownTags  = regexp.MustCompile(`</?code>`)
	syntax   = regexp.MustCompile("[`*_<>\\[\\]\\\\|~@]|://")
)

// skeleton returns the markup of each line that is outside fences and code spans.
func skeleton(markdown string) []string {
	var lines []string
	fence := ""
	for line := range strings.SplitSeq(markdown, "\n") {
		switch bare := strings.TrimSpace(line); {
		case fence != "":
			if strings.HasPrefix(bare, fence) && strings.Trim(bare, "`") == "" {
				fence = ""
			}
		case strings.HasPrefix(bare, "```"):
			fence = strings.TrimSuffix(bare, "diff")
		case strings.HasPrefix(line, "<details"): // This is HTML, in which only a tag means anything.
			lines = append(lines, strings.Repeat("<", strings.Count(line, "<")))
		default:
			// A table is cut into cells before its spans are found.
			cells := strings.Repeat("|", strings.Count(line, "|"))
			lines = append(lines, cells+strings.Join(syntax.FindAllString(ownTags.ReplaceAllString(codeSpan.ReplaceAllString(line, ""), ""), -1), ""))
		}
	}
	return lines
}

func TestUsersTextStaysTextInAPlan(t *testing.T) {
	pieces := []string{
		"\n", "\r", "```", "\n````\n", "`", "|", `\`, " ", "</details>", "<img src=x>", "[a](b)", "**", "~~~", "# ", "@team", "https://a.example",
		"\x1b[2J", "\u202e", "&lt;",
	}
	var want strings.Builder
	PlanMarkdown(&want, planOf("x"))
	random := rand.New(rand.NewPCG(1, 0))
	for range 300 {
		s := "x"
		for range 1 + random.IntN(6) {
			s += pieces[random.IntN(len(pieces))]
		}
		var markdown, text strings.Builder
		PlanMarkdown(&markdown, planOf(s))
		Plan(&text, planOf(s), false)
		if !slices.Equal(skeleton(markdown.String()), skeleton(want.String())) {
			t.Fatalf("%q breaks out:\n%s\n%q\n%q", s, markdown.String(), skeleton(markdown.String()), skeleton(want.String()))
		}
		if strings.ContainsFunc(text.String()+markdown.String(), func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Fatalf("%q reaches a terminal:\n%q", s, text.String())
		}
	}
}

func TestAPoolWithNoNodesLosesNothing(t *testing.T) {
	gone := []*pb.Difference{{Kind: "file", Name: "/etc/a", Result: "removed"}}
	got := removals(&pb.PlanResponse{Pools: []*pb.PoolPlan{
		{Name: "master", Differences: gone}, {Name: "worker", Differences: gone, Tally: &pb.Tally{Nodes: 1}},
	}})
	if want := []removal{{loss{"file", "/etc/a"}, []string{"worker"}}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
