package manual

import (
	"slices"
	"strings"
	"testing"
)

// Runner names the test that runs a shell block.
type Runner string

// The tests that follow the manual.
const (
	Sandbox    Runner = "TestTheManualOnASandboxFleet"
	OtherTools Runner = "TestTheManualWithOtherTools"
	Packages   Runner = "TestInstallPage"
	Cluster    Runner = "TestServersInTheCluster"
	FullStore  Runner = "TestTheManualFreesAFullStore"
	Secrets    Runner = "TestTheManualsSecrets"
	Chat       Runner = "TestAChatIsToldWhatToDo"
	Journal    Runner = "TestARealJournalAndTheDaemonsUpgrade"
	nobody     Runner = ""
)

// exception is for the shell blocks of a page that have a text in them.
type exception struct {
	page, has string
	runner    Runner
	reason    string
}

// exceptions are the blocks that are not Sandbox's. So a new block fails that test until it is run there, or is listed here.
var exceptions = []exception{
	{page: "docs/install.md", has: "podman run", reason: "it needs a container runtime; TestServersInTheCluster runs the image's server"},
	{page: "docs/install.md", runner: Packages},
	{page: "docs/configure.md", has: "sudo ", runner: Packages},
	{page: "docs/operate.md", has: "sudo ", runner: Packages},
	{page: "docs/operate.md", has: "10-lockstep-node", runner: Journal},
	{page: "docs/operate.md", has: "rollout approve", runner: Journal},
	{page: "docs/seal-key.md", runner: Packages},
	{page: "docs/troubleshoot.md", has: "full.backup", runner: FullStore},
	{page: "docs/troubleshoot.md", has: "etcdctl ", runner: FullStore},
	{page: "docs/troubleshoot.md", has: "--etcd-quota", runner: FullStore},
	{page: "docs/troubleshoot.md", has: "sudo ", runner: Packages},
	{page: "docs/reference/kubernetes.md", has: "kubectl apply", runner: Cluster},
	{page: "docs/roll-out.md", has: "jq ", runner: OtherTools},
	{page: "docs/notifications.md", runner: Chat},
	{page: "docs/secrets.md", runner: Secrets},
	{page: "docs/sdk.md", has: "grpcurl ", runner: OtherTools},
	{page: "docs/reference/plans.md", has: "jq ", runner: OtherTools},
	{page: "docs/reference/first-boot.md", has: "curl ", runner: OtherTools},

	{page: "README.md", has: "go test ./...", reason: "it would run itself; .ci/run runs it"},
	{page: "docs/reference/promises.md", has: "go test ", reason: "they take minutes; .ci/run runs the same tests"},
	{page: "docs/reference/performance.md", has: "go ", reason: "benchmarks take minutes; the tests of test/bench run its own at a small size"},
	{page: "docs/reference/from-mco.md", has: "oc get", reason: "it needs an OpenShift cluster"},
	{page: "docs/reference/kubernetes.md", has: " exec ", reason: "it needs a kubelet; TestServersInTheCluster runs the inner command in the image"},
}

func (e exception) covers(b Block) bool { return e.page == b.Page && strings.Contains(b.Text, e.has) }

func runnerOf(b Block) Runner {
	if i := slices.IndexFunc(exceptions, func(e exception) bool { return e.covers(b) }); i >= 0 {
		return exceptions[i].runner
	}
	return Sandbox
}

// Reader hands a test its shell blocks.
type Reader struct {
	t    *testing.T
	left []Block
	had  []Block
}

// Read returns the reader for a runner, which must be the calling test. That test fails if it ends with a block left.
func Read(t *testing.T, runner Runner) *Reader {
	t.Helper()
	if t.Name() != string(runner) {
		t.Fatalf("the blocks of %s are not for %s", runner, t.Name())
	}
	r := &Reader{t: t, left: slices.DeleteFunc(Blocks(t, "sh"), func(b Block) bool { return runnerOf(b) != runner })}
	t.Cleanup(func() {
		if t.Failed() {
			return
		}
		for _, b := range r.left {
			t.Errorf("%s:%d: no test runs this block; run it in %s, or list it in test/internal/manual/runners.go", b.Page, b.Line, runner)
		}
	})
	return r
}

// Next returns the next block under a heading, or the last one again once all have been had.
func (r *Reader) Next(page, heading string) string {
	r.t.Helper()
	under := func(b Block) bool { return b.Page == page && b.Heading == heading }
	if i := slices.IndexFunc(r.left, under); i >= 0 {
		r.had = slices.Insert(r.had, 0, r.left[i])
		r.left = slices.Delete(r.left, i, i+1)
	}
	i := slices.IndexFunc(r.had, under)
	if i < 0 {
		r.t.Fatalf("%s has no shell block for this test under %q", page, heading)
	}
	return r.had[i].Text
}
