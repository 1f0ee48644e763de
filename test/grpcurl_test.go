//go:build external

package test

import (
	"encoding/json"
	"os/exec"
	"testing"
)

func TestGrpcurlListsPoolsAndAppliesAConfig(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	grpcurl := func(data string, call ...string) result {
		args := []string{"-cacert", "ca.crt", "-cert", "admin.crt", "-key", "admin.key"}
		if data != "" {
			args = append(args, "-d", data)
		}
		cmd := exec.Command("grpcurl", append(append(args, f.address), call...)...)
		cmd.Dir = f.path("data")
		return execute(t, cmd)
	}
	apply := func(document string) result {
		text, err := json.Marshal(document)
		must(t, err)
		return grpcurl(`{"manifests": [{"name": "chrony.yaml", "text": `+string(text)+`}]}`, "lockstep.v1.AdminService/Apply")
	}

	contains(t, grpcurl("", "list").stdout, "lockstep.v1.AdminService", "lockstep.v1.NodeService", "grpc.health.v1.Health")
	contains(t, grpcurl("", "grpc.health.v1.Health/Check").stdout, `"SERVING"`)
	var listed struct{ Pools []struct{ Name string } }
	must(t, json.Unmarshal([]byte(grpcurl("", "lockstep.v1.AdminService/ListPools").stdout), &listed))
	equal(t, "pools", listed.Pools, []struct{ Name string }{{"master"}, {"worker"}})

	contains(t, apply(config("chrony", files("chrony.conf", "x"))).stderr, "InvalidArgument", "chrony.yaml:6", "files[0].path")
	contains(t, apply(config("chrony", files("/etc/chrony.conf", "rtcsync\n"))).stdout, `"created"`)
	f.settle()
	equal(t, "the file", n.read("/etc/chrony.conf"), "rtcsync\n")
}
