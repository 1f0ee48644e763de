package show

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestAListInPartsReadsAsTheWholeResponseDoes(t *testing.T) {
	awkward := []string{"plain", "", "two\nlines", "ends in blank lines\n\n\n", "\x1b[2J", " leading", "records:\n", "\n  ]\n}\n", strings.Repeat("long ", 40)}
	for _, format := range []struct {
		whole func([]byte) ([]byte, error)
		list  func(io.Writer, string) *List[*pb.AuditRecord]
	}{{JSON, JSONList[*pb.AuditRecord]}, {YAML, YAMLList[*pb.AuditRecord]}} {
		for _, count := range []int{0, 1, 4, len(awkward), 2*itemsPerWrite + 1} {
			resp := &pb.ListAuditRecordsResponse{}
			for i := range count {
				resp.Records = append(resp.Records, &pb.AuditRecord{Actor: "ann", Action: awkward[i%len(awkward)]})
			}
			document, err := Marshal(resp)
			if err == nil {
				document, err = format.whole(document)
			}
			if err != nil {
				t.Fatal(err)
			}
			for _, size := range []int{1, 1000} {
				var got strings.Builder
				list := format.list(&got, "records")
				for _, part := range append([][]*pb.AuditRecord{nil}, slices.Collect(slices.Chunk(resp.GetRecords(), size))...) {
					if err := list.Add(part); err != nil {
						t.Fatal(err)
					}
				}
				if err := list.Close(); err != nil {
					t.Fatal(err)
				}
				if diff := cmp.Diff(string(document), got.String()); diff != "" {
					t.Errorf("%d records in parts of %d (-whole +parts):\n%s", count, size, diff)
				}
			}
		}
	}
}

func TestALongTableLinesItsFirstRowsUpAndThenPrintsAsTheyCome(t *testing.T) {
	part := func(actor string, rows int) Table {
		return Audit(slices.Repeat([]*pb.AuditRecord{{Actor: actor, Action: "act"}}, rows))
	}
	var out strings.Builder
	table := NewLongTable(&out)
	table.Add(part("a", 1))
	table.Add(part("a long name", alignedRows))
	if want := "TIME  ACTOR        ACTION\n-     a            act\n"; !strings.HasPrefix(out.String(), want) {
		t.Errorf("got %.100q, want it to begin with %q", out.String(), want)
	}
	out.Reset()
	if table.Add(part("b", 1)); out.String() != "-     b            act\n" {
		t.Errorf("a later part is %q", out.String())
	}
}
