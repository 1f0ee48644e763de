//go:build memory

package test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const memoryCap = 2 << 30

func repeated(count int, separator string, item func(i int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item(i)
	}
	return strings.Join(items, separator)
}

// worstInputs each come close to a limit, and pass none that would have them refused unread.
func worstInputs(t *testing.T) map[string]string {
	files := func(name string, count int, file func(i int) string) string {
		return rig.RoleConfig("big", name, rig.Ignition("storage: {files: ["+repeated(count, ",", file)+"]}"))
	}
	tiny := func(i int) string { return fmt.Sprintf("{path: /etc/f%d}", i) }
	pools := func(count int, roles func(i int) string) string {
		return "---\n" + repeated(count, "---\n", func(i int) string {
			return strings.Replace(rig.Pool(fmt.Sprint("p", i)), "values: [worker,", "values: ["+roles(i)+",", 1)
		})
	}
	shared := func(int) string { return "big" }
	own := func(count int) string {
		return "---\n" + repeated(count, "---\n", func(i int) string {
			return rig.RoleConfig(fmt.Sprint("p", i), fmt.Sprint("own", i), rig.Files("/etc/own", fmt.Sprint(i)))
		})
	}
	squeezed := func(i int) string {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, err := w.Write(bytes.Repeat([]byte{byte('a' + i)}, 63<<20))
		rig.Must(t, errors.Join(err, w.Close()))
		return fmt.Sprintf(`{path: /etc/z%d, contents: {compression: gzip, source: "data:;base64,%s"}}`,
			i, base64.StdEncoding.EncodeToString(packed.Bytes()))
	}
	plain := func(i int) string {
		return fmt.Sprintf(`{path: /etc/p%d, contents: {source: "data:,%s"}}`, i, strings.Repeat(fmt.Sprint(i), 63<<20))
	}
	long := func(i int) string {
		return fmt.Sprintf("{path: /%s%d}", strings.Repeat(strings.Repeat("d", 59)+"/", 63), i)
	}
	return map[string]string{
		"10,000 files in 300 pools":        files("big", 10_000, tiny) + pools(300, shared),
		"the same, and no two pools alike": files("big", 10_000, tiny) + pools(300, shared) + own(300),
		"the most pools":                   pools(5998, shared) + own(5998),
		"the most objects":                 repeated(20_000, "---\n", func(i int) string { return files(fmt.Sprint("c", i), 1, func(int) string { return tiny(i) }) }),
		"the most values in files":         files("big", mostValues/3-100, tiny) + pools(1, shared),
		"the most values in one list":      rig.Config("big", "kernelArguments: ["+repeated(mostValues-100, ",", func(i int) string { return fmt.Sprint("a", i) })+"]"),
		"the most long paths":              files("big", 33_000, long) + pools(1, shared),
		"the most compressed contents":     files("big", 2, squeezed) + pools(1, shared),
		"the most plain contents":          files("big", 2, plain) + pools(1, shared),
		"the most lines":                   "variant: fcos\nversion: 1.5.0\nstorage:\n files:\n - path: /a\n   contents:\n    inline: |\n" + strings.Repeat("     x\n", 18<<20),
	}
}

const mostValues = 1_250_000

// send makes a plan or a dry run, which must work or be refused in words.
func send(ctx context.Context, api *client.Client, apply *pb.ApplyRequest, plan bool) (outcome string, err error) {
	if plan {
		_, err = api.Plan(ctx, &pb.PlanRequest{Apply: apply})
	} else {
		_, err = api.Apply(ctx, apply)
	}
	if _, refused := errors.AsType[*client.RefusedError](err); refused || status.Code(err) == codes.ResourceExhausted {
		return err.Error()[:min(len(err.Error()), 100)], nil
	}
	return "done", err
}

func TestFiftyCallersWithTheWorstInputsLeaveTheServerWithinTwoGiB(t *testing.T) {
	f := rig.NewFleet(t)
	f.Server.CapMemory(memoryCap)
	machines := f.Join(3)
	users := []client.Config{loadConfig(t, f.User("oncall", "viewer")), loadConfig(t, f.Path("data/admin.yaml"))}
	inputs := map[string]*pb.ApplyRequest{}
	for name, text := range worstInputs(t) {
		inputs[name] = &pb.ApplyRequest{DryRun: true, Pool: "worker", Manifests: []*pb.Manifest{{Name: "in.yaml", Text: text}}}
	}
	names := slices.Sorted(maps.Keys(inputs))
	for _, name := range names {
		began := time.Now()
		outcome, err := send(t.Context(), f.API, inputs[name], true)
		rig.Must(t, err)
		t.Logf("alone, %s (%d KiB): %s in %s; the peak so far is %d MiB",
			name, proto.Size(inputs[name])>>10, outcome, time.Since(began).Round(time.Second/10), f.Server.PeakMemory()>>20)
	}

	storm, calm := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer calm()
	var mu sync.Mutex
	outcomes := map[string]int{}
	for i := range 50 {
		// Most are viewers' plans, and the rest are admins' plans and dry runs.
		api, err := client.Connect(users[i/40])
		rig.Must(t, err)
		callers.Go(func() {
			defer func() { _ = api.Close() }()
			ctx, cancel := context.WithTimeout(storm, 2*time.Minute)
			defer cancel()
			outcome, err := send(ctx, api, inputs[names[i%len(names)]], i < 45)
			if err != nil && ctx.Err() == nil {
				t.Errorf("%s: %v", names[i%len(names)], err)
			} else if err == nil {
				mu.Lock()
				defer mu.Unlock()
				outcomes[outcome]++
			}
		})
	}
	rig.Eventually(t, "the callers are at it", func() bool { mu.Lock(); defer mu.Unlock(); return len(outcomes) > 0 })

	began := time.Now()
	ordinary := repeated(5000, "---\n", func(i int) string {
		return rig.RoleConfig("master", fmt.Sprint("c", i), rig.Files(fmt.Sprint("/etc/c", i), strings.Repeat(fmt.Sprint(i), 100)))
	})
	f.OK("apply", "-f", f.File(ordinary, versioned("1")))
	t.Logf("the apply of 5,000 configs took %s", time.Since(began).Round(time.Second/10))
	f.Settle()
	rig.Equal(t, "the nodes' files", versions(machines), []string{"1", "1", "1"})
	mu.Lock()
	answered := 0
	for _, count := range outcomes {
		answered += count
	}
	mu.Unlock()
	if answered == 50 {
		t.Error("every caller had an answer before the rollout ended, so it did not go on meanwhile")
	}

	callers.Wait()
	t.Logf("outcomes: %v", outcomes)
	peak := f.Server.PeakMemory()
	if t.Logf("the server's peak is %d MiB", peak>>20); peak > memoryCap {
		t.Errorf("that is over the cap of %d MiB", memoryCap>>20)
	}
}

func TestFiftyViewersWhoListEveryPoolsConfigsLeaveTheServerWithinTwoGiB(t *testing.T) {
	f := rig.NewFleet(t)
	f.Server.CapMemory(memoryCap)
	f.Apply(repeated(2000, "---\n", func(i int) string { return rig.Config(fmt.Sprint("c", i), rig.Files(fmt.Sprint("/etc/c", i), "x")) }),
		repeated(2000, "---\n", func(i int) string { return rig.Pool(fmt.Sprint("p", i)) }))
	api, err := client.Connect(loadConfig(t, f.User("oncall", "viewer")))
	rig.Must(t, err)
	defer func() { _ = api.Close() }()
	var callers sync.WaitGroup
	for i := range 50 {
		callers.Go(func() {
			if i%10 == 0 {
				if resp, err := api.Admin().ListConfigs(t.Context(), &pb.ListConfigsRequest{}); len(resp.GetConfigs()) != 2000 {
					t.Errorf("got %d configs, and %v", len(resp.GetConfigs()), err)
				}
			} else if resp, err := api.Admin().ListRendered(t.Context(), &pb.ListRenderedRequest{}); len(resp.GetRendered()) < 2000 {
				t.Errorf("got %d rendered configs, and %v", len(resp.GetRendered()), err)
			}
		})
	}
	callers.Wait()
	peak := f.Server.PeakMemory()
	if t.Logf("the server's peak is %d MiB", peak>>20); peak > memoryCap {
		t.Errorf("that is over the cap of %d MiB", memoryCap>>20)
	}
}
