package command

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestAListThatBreaksOffSaysSoInEveryFormat(t *testing.T) {
	lost := errors.New("the server is lost")
	list := longList[*pb.ListEventsResponse, *pb.Event]{
		fetch: func(_ context.Context, token string) (*pb.ListEventsResponse, error) {
			if token == "third" {
				return nil, lost
			}
			next := map[string]string{"": "second", "second": "third"}[token]
			return &pb.ListEventsResponse{Events: []*pb.Event{{Node: "web-1"}}, NextPageToken: &next}, nil
		},
		items: (*pb.ListEventsResponse).GetEvents, key: "events", table: show.Events,
	}
	for output, mentions := range map[format]int{"": 2, formatJSON: 2, formatYAML: 2, formatName: 1} {
		var out strings.Builder
		err := list.print(t.Context(), &app{stdout: &checkedWriter{w: &out}, stderr: io.Discard}, &fleet{}, output)
		if !errors.Is(err, lost) || !strings.Contains(err.Error(), "the list is not complete") {
			t.Errorf("-o %q: got the error %v", output, err)
		}
		if strings.Count(out.String(), "web-1") != mentions || json.Valid([]byte(out.String())) {
			t.Errorf("-o %q: got %q", output, out.String())
		}
	}
}
