//go:build external

package test

import (
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestGrpcurlListsPoolsAndAppliesAConfig(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	grpcurl := func(data string, call ...string) rig.Result {
		args := []string{"-cacert", "ca.crt", "-cert", "admin.crt", "-key", "admin.key"}
		if data != "" {
			args = append(args, "-d", data)
		}
		cmd := exec.Command("grpcurl", append(append(args, f.Address), call...)...)
		cmd.Dir = f.Path("data")
		return rig.Execute(t, cmd)
	}
	apply := func(document string) rig.Result {
		text, err := json.Marshal(document)
		rig.Must(t, err)
		return grpcurl(`{"manifests": [{"name": "chrony.yaml", "text": `+string(text)+`}]}`, "lockstep.v1.AdminService/Apply")
	}

	rig.Contains(t, grpcurl("", "list").Stdout, "lockstep.v1.AdminService", "lockstep.v1.NodeService", "grpc.health.v1.Health")
	rig.Contains(t, grpcurl("", "grpc.health.v1.Health/Check").Stdout, `"SERVING"`)
	var listed struct{ Pools []struct{ Name string } }
	rig.Must(t, json.Unmarshal([]byte(grpcurl("", "lockstep.v1.AdminService/ListPools").Stdout), &listed))
	rig.Equal(t, "pools", listed.Pools, []struct{ Name string }{{"master"}, {"worker"}})

	rig.Contains(t, apply(rig.Config("chrony", rig.Files("chrony.conf", "x"))).Stderr, "InvalidArgument", "chrony.yaml:6", "files[0].path")
	rig.Contains(t, apply(rig.Config("chrony", rig.Files("/etc/chrony.conf", "rtcsync\n"))).Stdout, `"created"`)
	f.Settle()
	rig.Equal(t, "the file", n.Read("/etc/chrony.conf"), "rtcsync\n")
}
