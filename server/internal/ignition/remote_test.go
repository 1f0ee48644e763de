package ignition

import (
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/google/go-cmp/cmp"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestIgnitionDownloadsRemoteContentsItself(t *testing.T) {
	const url = "https://files.example/a.gz?v=1"
	hash := "sha256-" + strings.Repeat("ab", 32)
	remote := &pb.Blob{Remote: &pb.Remote{Url: url, Hash: hash, Gzip: true, Headers: []*pb.Header{{Name: "X-Key", Value: "key"}}}}
	want := types.Resource{
		Source: new(url), Compression: new("gzip"), Verification: types.Verification{Hash: &hash},
		HTTPHeaders: types.HTTPHeaders{{Name: "X-Key", Value: new("key")}},
	}
	for _, file := range []*pb.File{{Path: "/etc/a", Contents: remote}, {Path: "/etc/a", Appends: []*pb.Blob{remote}}} {
		spec := &pb.MachineSpec{Files: []*pb.File{file}, CertificateAuthorities: []string{"PEM", "PEM"}}
		j := joining{endpoint: &Endpoint{Servers: []string{"s:1"}}}
		if _, err := document("rendered", spec, 0, j, nil); err == nil || !strings.Contains(err.Error(), "httpHeaders") {
			t.Errorf("spec 3.0 has no headers, and got %v", err)
		}
		body, err := document("rendered", spec, withHeaders, j, nil)
		if err != nil {
			t.Fatal(err)
		}
		cfg, findings, err := v3_5.ParseCompatibleVersion(body)
		if err != nil {
			t.Fatal(err, findings)
		}
		got := cfg.Storage.Files[0].Contents
		if file.GetContents() == nil {
			got = cfg.Storage.Files[0].Append[0]
		}
		if diff := cmp.Diff([]types.Resource{want, inline([]byte("PEM"))},
			append([]types.Resource{got}, cfg.Ignition.Security.TLS.CertificateAuthorities...)); diff != "" {
			t.Error(diff)
		}
	}
}
