package test

import (
	"fmt"
	"strings"
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const (
	// foreign is in every name that the web team has no business with. No random id has it.
	foreign = "qz9"
	// foreignContents is in the other teams' files, and in nothing that the web team sends.
	foreignContents = "qz9contents"
	roleLabel       = "node-role.kubernetes.io/"
)

// teams is a fleet that two teams share. The web team has the pools web and canary, which inherit from worker.
type teams struct {
	*rig.Fleet
	t      *testing.T
	agents map[string]*agent
}

func teamConfig(name, pools, contents string, more ...string) string {
	return fmt.Sprintf("variant: lockstep\nversion: 1.0.0\nname: %s\npools: [%s]\non_change: none\n"+
		"storage: {files: [{path: /etc/%[1]s, template: true, contents: {inline: %[3]q}}]}\n%[4]s\n", name, pools, contents, strings.Join(more, "\n"))
}

func newTeams(t *testing.T) *teams {
	f := &teams{Fleet: rig.NewFleet(t), t: t, agents: map[string]*agent{}}
	f.Apply(rig.Pool("web"), rig.Pool("canary"))
	f.Apply(rig.Pool("qz9db"))
	f.SetSecret("qz9password", "1", "--pool", "qz9db")
	f.SetSecret("password", "1", "--pool", "qz9db", "--pool", "web")
	f.OK("apply", "--owner", "qz9repo", "-m", "qz9message", "-f", f.File(teamConfig("qz9config", "qz9db", foreignContents+`{{ secret "qz9password" }}`)))
	f.Apply(teamConfig("base", "worker", "for all"), teamConfig("site", "web", "for web"), teamConfig("qz9both", "qz9db", foreignContents))
	f.join("web-1", "web", "worker")
	f.join("web-2", "web")
	f.join("qz9db-1", "qz9db", "worker")
	f.join("qz9worker-1", "worker")
	f.join("qz9none-1", "qz9none")
	return f
}

// join adds a node with some roles, which is done on its target if it has one.
func (f *teams) join(name string, roles ...string) {
	f.t.Helper()
	req := &pb.CreateTokenRequest{Labels: map[string]string{"rack": "1"}}
	for _, role := range roles {
		req.Labels[roleLabel+role] = ""
	}
	token, err := f.API.Admin().CreateToken(f.t.Context(), req)
	rig.Must(f.t, err)
	a := newAgent(f.t, f.Fleet, name, token.GetSecret())
	a.connect()
	if f.agents[name] = a; a.Status().GetPool() != "" {
		a.settle()
	}
}

func applyOf(documents ...string) *pb.ApplyRequest { return planOf(0, documents...).GetApply() }
