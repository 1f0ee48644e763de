package wellknown

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var update = flag.Bool("update", false, "write the table into the manual")

func spellCommand(words []string) string {
	if len(words) == 0 {
		return ""
	}
	return "`" + strings.TrimSpace(strings.Join(ForPath(words, "FILE"), " ")) + "`"
}

func spellRow(e Entry) string {
	var actions []string
	for _, a := range e.Actions {
		verb := strings.ToLower(strings.TrimPrefix(a.GetType().String(), "ACTION_TYPE_"))
		switch {
		case a.GetType() == pb.ActionType_ACTION_TYPE_RUN:
			verb += " " + spellCommand(a.GetCommand())
		case a.GetUnit() != "":
			verb += " `" + strings.TrimSuffix(a.GetUnit(), ".service") + "`"
		}
		actions = append(actions, verb)
	}
	if actions == nil {
		actions = []string{"none"}
	}
	return "| `" + strings.Join(e.Paths, "`, `") + "` | " + spellCommand(e.Check) + " | " + strings.Join(actions, ", ") + " |\n"
}

func TestTheManualHasTheTable(t *testing.T) {
	const page, header = "../../docs/reference/lockstep-format.md", "| Paths | Check | Default |\n|---|---|---|\n"
	data, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	before, rest, _ := strings.Cut(string(data), header)
	got, after, _ := strings.Cut(rest, "\n\n")
	var want strings.Builder
	for _, e := range table {
		want.WriteString(spellRow(e))
	}
	if *update {
		if err := os.WriteFile(page, []byte(before+header+want.String()+"\n"+after), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(want.String(), got+"\n"); diff != "" {
		t.Errorf("the manual's table differs; run `go test ./internal/wellknown -run Manual -update`:\n%s", diff)
	}
}
