package test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const module = "github.com/lockstep-fleet/lockstep"

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	rig.Must(t, err)
	names := strings.Fields(string(out))
	if len(names) == 0 {
		t.Fatalf("go list %v names nothing", args)
	}
	return names
}

func forbid(t *testing.T, who string, names []string, pattern string) {
	t.Helper()
	for _, name := range names {
		if regexp.MustCompile(pattern).MatchString(name) {
			t.Errorf("%s must not import %s", who, name)
		}
	}
}

func TestImportRules(t *testing.T) {
	t.Parallel()
	rig.Must(t, rig.Build()) // It ties a cached result to the sources.
	for pattern, forbidden := range map[string]string{
		"renderer/...":      "^" + module + "/(store|client|server)|^go.etcd.io",
		"store/...":         "^" + module + "/(renderer|client|server|proto)",
		"client/...":        "^" + module + "/(renderer|store|server)|^(go.etcd.io|k8s.io|sigs.k8s.io|github.com/coreos/ignition)",
		"cmd/lockstep-node": "^" + module + "/(renderer|store|server)|^go.etcd.io",
	} {
		forbid(t, pattern, goList(t, "-deps", module+"/"+pattern), forbidden)
	}
	imports := func(patterns ...string) []string {
		for i := range patterns {
			patterns[i] = module + "/" + patterns[i]
		}
		return goList(t, append([]string{"-f", `{{join .Imports "\n"}}`}, patterns...)...)
	}
	forbid(t, "all but the store", imports("server/...", "cmd/...", "internal/..."), `^go\.etcd\.io`)
	forbid(t, "all but package kube", imports("server", "server/internal/session", "server/internal/state", "cmd/..."), `^k8s\.io/(client-go|kubectl|api/)`)
	const pure = `^(os|io/fs|net|syscall|log|context|sync|math/rand|crypto/rand|golang\.org/x/sys|google\.golang\.org/grpc)(/|$)|^` +
		module + `/(store|client|server|internal/disk)`
	forbid(t, "what does no I/O", imports("server/internal/rollout", "internal/disruption", "internal/desired", "internal/phase", "internal/text",
		"internal/wellknown", "internal/findings", "internal/inventory", "internal/expand", "internal/inspection", "internal/sensitive"), pure)
	forbid(t, "the fleet's rules", imports("server/internal/fleet", "server/internal/clones"),
		`^(os|net|context|sync|google\.golang\.org/grpc)(/|$)|^`+module+`/(store|server/internal/state)`)
	forbid(t, "the renderer", imports("renderer/..."), `^(os|net|net/http|os/exec|syscall)$`)
}
