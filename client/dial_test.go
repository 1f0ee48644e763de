package client

import (
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestAServerThatCannotServeIsPassedOver(t *testing.T) {
	noStore, down := status.Error(codes.Unavailable, "the server cannot use its store"), status.Error(codes.Unavailable, "connection refused")
	for _, c := range []struct {
		answers map[string]error
		tried   []string
		want    codes.Code
	}{
		{map[string]error{"a": noStore}, []string{"a", "b"}, codes.OK},
		{map[string]error{"a": noStore, "b": noStore, "c": noStore}, []string{"a", "b", "c"}, codes.Unavailable},
		{map[string]error{"a": down}, []string{"a"}, codes.Unavailable}, // gRPC has tried them all.
		{map[string]error{"a": status.Error(codes.PermissionDenied, "deleted")}, []string{"a"}, codes.PermissionDenied},
	} {
		var tried []string
		err := inTurn([]string{"a", "b", "c"}, func(servers []string) error {
			tried = append(tried, servers[0])
			return explain(servers, c.answers[servers[0]])
		})
		if !slices.Equal(tried, c.tried) || status.Code(err) != c.want {
			t.Errorf("%v: tried %v, got %v", c.answers, tried, err)
		}
	}
}
