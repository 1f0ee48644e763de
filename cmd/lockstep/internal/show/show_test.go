package show

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func obeyed(r rune) bool { return r != '\n' && r != '\t' && unicode.IsControl(r) }

func TestDocumentsReadBack(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		" ", "\t", "\n", "\r", "a", "#", ": ", "- ", "---", "|", "'", `"`, `\`, "yes", "null", "~", "0644", "1e3", "<<",
		"\x00", "\x1b", "\x7f", "\u0085", "\u009b", "\u00a0", "\u2028", "\ufeff", "\U0001f600", "\U000e0001",
	})
	rapid.Check(t, func(t *rapid.T) {
		s := strings.Join(rapid.SliceOfN(pieces, 0, 8).Draw(t, "pieces"), "")
		document, err := json.Marshal(map[string][]string{s: {s}})
		if err != nil {
			t.Fatal(err)
		}
		for _, convert := range []func([]byte) ([]byte, error){JSON, YAML} {
			out, err := convert(document)
			if err != nil {
				t.Fatal(err)
			}
			var got map[string][]string
			if json.Valid(out) {
				err = json.Unmarshal(out, &got)
			} else {
				err = yaml.Unmarshal(out, &got)
			}
			if err != nil || len(got[s]) != 1 || got[s][0] != s || strings.ContainsFunc(string(out), obeyed) {
				t.Fatalf("%q became %q, which reads as %q, %v", s, out, got, err)
			}
		}
	})
}

func TestYAMLQuotesWhatOlderReadersMisread(t *testing.T) {
	got, err := YAML([]byte(`{"z": ["on", "22:00", "420", 420, true, null], "a": {}}`))
	if want := "z:\n  - \"on\"\n  - \"22:00\"\n  - \"420\"\n  - 420\n  - true\n  - null\na: {}\n"; string(got) != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestNothingReachesTheTerminalRaw(t *testing.T) {
	const s = "x\x1b[2J\r\u009b"
	labels, items := map[string]string{s: s}, []string{s}
	pool := &pb.Pool{Name: s, Target: s, Message: s, Conditions: []*pb.Condition{{Type: s, Message: s}}}
	node := &pb.Node{Name: s, Message: s, Version: s, Labels: labels, FailingChecks: items}
	var out strings.Builder
	pool.Slots = []*pb.Slot{{Node: s, Message: s}, {}}
	Status(&out, []*pb.Pool{pool}, 1, time.Now())
	Pool(&out, pool, time.Now())
	Node(&out, node, time.Now())
	Nodes([]*pb.Node{node}, true, time.Now()).Write(&out)
	Config(&out, &pb.Config{Name: s, File: s, Paths: items, Manifest: "a:\n  b: " + s})
	Rendered(&out, &pb.RenderedConfig{Origins: []*pb.Origin{{Name: s, Overrides: items}}})
	Change(&out, &pb.Change{Objects: []*pb.ObjectChange{{Name: s}}, Pools: []*pb.PoolChange{{Held: s}}}, false)
	if got := out.String(); strings.ContainsFunc(got, obeyed) || !strings.Contains(got, "  a:\n    b: x\\x1b[2J\\r\\u009b\n") {
		t.Errorf("got %q", got)
	}
}

func TestColumnsKeepTheirWidths(t *testing.T) {
	var out strings.Builder
	var columns Columns
	for _, cells := range [][]string{{"日本語", "", "x"}, {"b", "c", ""}} {
		columns.Write(&out, Table{Header: []string{"A", "B", "C"}, Rows: []Row{{Cells: cells}}})
	}
	if want := "A       B  C\n日本語  -  x\nb       c\n"; out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}

func TestStatusSaysWhoHoldsEachSlot(t *testing.T) {
	now := time.Now()
	ago := func(d time.Duration) *timestamppb.Timestamp { return timestamppb.New(now.Add(-d)) }
	var out strings.Builder
	Status(&out, []*pb.Pool{{Name: "db", Target: "t", NodeCount: 9, UpdatingCount: 3, Message: "3 of 3 slots taken", Slots: []*pb.Slot{
		{Node: "db-1", GrantTime: ago(time.Hour), Phase: pb.Phase_PHASE_REBOOTING, PhaseTime: ago(11 * time.Minute), Message: "rebooting"},
		{Node: "db-2", GrantTime: ago(time.Second), Message: "out of service"},
		{Node: "db-3"},
	}}}, 2, now)
	want := `db  Updating  0/9 updated, 3 updating  t
  3 of 3 slots taken
    db-1  slot for 1h00m  Rebooting for 11m  rebooting
    db-2  slot for 1s     -                  out of service
    and 1 more; ` + "`lockstep rollout status db` lists all\n"
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}
