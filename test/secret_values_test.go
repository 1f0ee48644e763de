package test

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// filesUnder returns the contents of all files in a folder, each with its path in front.
func filesUnder(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	rig.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) { // A running daemon has removed it.
			return nil
		}
		if err == nil && entry.Type().IsRegular() {
			files[path] = path + "\n" + rig.Read(path)
		}
		return err
	}))
	return files
}

// everyAnswer makes each call of the admin API as an admin, and returns its answers and errors. The calls for which it has
// no request come last and get an empty one, since some of those change the fleet.
func everyAnswer(t *testing.T, f *rig.Fleet, requests map[protoreflect.Name][]proto.Message) map[string]string {
	t.Helper()
	cfg, said := loadConfig(t, f.Path("data/admin.yaml")), map[string]string{}
	conn, methods := dialAs(t, f.Address, cfg.CA, cfg), pb.File_lockstep_v1_admin_proto.Services().Get(0).Methods()
	for i := range methods.Len() {
		for _, req := range requests[methods.Get(i).Name()] {
			said[string(methods.Get(i).Name())] += ask(t, conn, methods.Get(i), req)
		}
	}
	for i := range methods.Len() {
		answer, err := tryAsking(t, conn, methods.Get(i), &emptypb.Empty{})
		said[string(methods.Get(i).Name())] += fmt.Sprint(answer, err)
	}
	return said
}

// pageOf returns what the live page is given: its feed up to the nodes, and the answers to some calls.
func pageOf(t *testing.T, f *rig.Fleet, calls ...[2]string) (all string) {
	t.Helper()
	ui := rig.NewProcess(t, f.Path("ui.log"), "lockstep", "ui", "--config", f.Path("data/admin.yaml"), "--listen", rig.FreeAddress(t))
	ui.Start()
	ui.AwaitLog("Ctrl-C")
	origin, secret, _ := strings.Cut(regexp.MustCompile(`http://\S+`).FindString(rig.Read(ui.Log)), "/#secret=")
	post := func(name, key, body string) (answer string) {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, origin+"/api/"+name, strings.NewReader(body))
		rig.Must(t, err)
		req.Header = http.Header{"Origin": {origin}, "Authorization": {"Bearer " + key}}
		resp, err := http.DefaultClient.Do(req)
		rig.Must(t, err)
		defer func() { _ = resp.Body.Close() }()
		rig.Equal(t, "the status of "+name, resp.StatusCode, http.StatusOK)
		for lines := bufio.NewReader(resp.Body); err == nil; {
			var line string
			line, err = lines.ReadString('\n')
			if answer += line; strings.Contains(answer, `{"nodes":{`) && strings.Contains(answer, `{"pools":[`) {
				break
			}
		}
		return answer
	}
	key := post("session", secret, "")
	for _, call := range append(calls, [2]string{"feed", ""}) {
		all += post(call[0], key, call[1])
	}
	return all
}

func TestNoSecretsValueReachesAnyoneButItsNode(t *testing.T) {
	long.Test(t)
	t.Parallel()
	e := newEndpoint(t, "--log-level", "debug")
	f := e.Fleet
	values := map[string]string{"first": "qzfirstvalueqz", "bad": "qzbadvalueqz", "own": "qzownvalueqz", "unused": "qzunusedvalueqz"}
	nodes := f.Join(3, "--log-level", "debug")
	failing, held, own := nodes[0], nodes[1], nodes[2]
	open := map[string]string{}
	set := func(value string, args ...string) {
		open["secret set"] += fmt.Sprint(pipeSecret(t, f, values[value], append(args, "-o", "json")...))
	}
	set("first", "db", "--pool", "worker")
	set("own", "db", "--node", own.Name)
	set("unused", "db", "--pool", "master")
	set("unused", "db", "--pool", "missing")
	f.Roll(usingDB("one"), rig.Pool("worker", "rollout: {healthTimeout: 1s}"))
	failing.Hook("health", "careless", `echo "cannot log in with $(cat "$LOCKSTEP_ROOT/etc/db")"; ! grep -q bad "$LOCKSTEP_ROOT/etc/db"`)
	f.OK("node", "hold", held.Name)
	set("bad", "db", "--pool", "worker")
	failing.Await(phase.RolledBack)
	rig.Contains(t, f.OK("get", "events", failing.Name), "cannot log in with [secret]")
	rig.Eventually(t, "the held node's plan", func() bool { return strings.Contains(held.Status().GetPlan().String(), "/etc/db") })

	// The same search finds each value where it belongs, which is how it is known to work.
	rig.Equal(t, "what the node with its own value has", leaks(filesUnder(t, own.Root), values), []string{"own"})
	rig.Equal(t, "what the held node has in place", leaks(filesUnder(t, filepath.Join(held.Root, "etc")), values), []string{"first"})

	changed := f.Path("changed.yaml")
	rig.Write(t, changed, usingDB("two"), 0o600)
	for _, command := range []string{
		"plan --show-secrets -f " + changed, "plan --show-secrets --show-contents -o markdown -f " + changed, "plan -o json -f " + changed,
		"get rendered worker --file /etc/db", "get rendered worker --file /etc/db.conf", "get rendered worker -o json", "get configs db",
		"get nodes n1", "get nodes n2", "status", "secret list", "secret delete db", "audit", "rollout history 2", "backup -",
	} {
		open[command] = fmt.Sprint(f.Run(strings.Fields(command)...))
	}
	rig.Contains(t, open["plan --show-secrets -f "+changed], "two (secret db)")
	rig.Contains(t, open["backup -"], wire.BackupMagic)
	maps.Copy(open, unpack(t, f.OK("support-bundle", "-", "--hook-output")))
	rig.Contains(t, open["events.json"], "[secret]")
	open["the page"] = pageOf(t, f, [2]string{"ListNodes", `{"name": "n2"}`}, [2]string{"ListEvents", `{"node": "n1"}`}, [2]string{"DiffRevision", `{"number": 2}`})
	rig.Contains(t, open["the page"], "[secret]", "hostname=n1")
	code, firstBoot := e.get(e.url, f.Token, "")
	rig.Equal(t, "first boot's status, with "+firstBoot, code, http.StatusOK)
	for _, file := range e.parse(firstBoot).Storage.Files {
		open["first boot"] += inline(file.Contents)
	}
	open["first boot"] += firstBoot
	open["metrics"] = fetch(t, "http://"+f.Metrics+"/metrics")

	all := pb.Disclosure_DISCLOSURE_ALL
	maps.Copy(open, everyAnswer(t, f, map[protoreflect.Name][]proto.Message{
		"Plan": {planOf(all, usingDB("two"))}, "DiffRevision": {&pb.DiffRevisionRequest{Number: 2, Contents: all}},
		"ListConfigs": {&pb.ListConfigsRequest{IncludeContents: true}}, "ListRendered": {&pb.ListRenderedRequest{Name: "worker"}},
		"ListNodes": {&pb.ListNodesRequest{Name: held.Name}, &pb.ListNodesRequest{Name: failing.Name}}, "ListEvents": {&pb.ListEventsRequest{}},
		"SetSecret":    {&pb.SetSecretRequest{Name: "db", Pools: []string{"master"}, Value: []byte(values["unused"])}},
		"DeleteSecret": {&pb.DeleteSecretRequest{Name: "db", Pools: []string{"master"}}},
	}))
	f.Server.Kill()
	maps.Copy(open, filesUnder(t, f.Path("data")))
	rig.Contains(t, open[f.Path("data/etcd/member/snap/db")], "node/"+own.Name+"/db")
	open["the server's log"] = rig.Read(f.Server.Log)
	for _, n := range nodes {
		open[n.Log] = rig.Read(n.Log)
		open[n.Root] = fmt.Sprint(rig.Execute(t, rig.Command(t, "lockstep-node", "status", "--root", n.Root)))
	}
	// A hash would let a guess be tested.
	for name, value := range maps.Clone(values) {
		values["the hash of "+name] = blob.Of([]byte(value)).GetDigest()
		values["the hash of a file with "+name] = blob.Of([]byte("one " + value)).GetDigest()
	}
	for where, text := range open {
		rig.Equal(t, "the values in "+where, leaks(map[string]string{where: text}, values), nil)
	}
}

func TestAnOldValueLeavesTheNodeAndNoUndoBringsItBack(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	values := map[string]string{"1": "qzfirstvalueqz", "2": "qzsecondvalueqz", "3": "qzthirdvalueqz"}
	// The machine had the value before Lockstep came, and someone edits its file by hand later.
	rig.Write(t, f.Path("n1/etc/db"), values["1"]+"\n", 0o600)
	n := f.Join(1)[0]
	rollSecret(t, f, values["1"])
	f.Roll(usingDB("one"))
	f.Roll(usingDB("two"))
	rig.Equal(t, "the values at first", leaks(filesUnder(t, n.Root), values), []string{"1"})
	rig.Write(t, filepath.Join(n.Root, "etc/db.conf"), "edited "+values["1"], 0o600)
	n.AwaitDrift("/etc/db.conf")
	rollSecret(t, f, values["2"])
	rollSecret(t, f, values["3"])
	firstIsGone := func() bool { return !slices.Contains(leaks(filesUnder(t, n.Root), values), "1") }
	rig.Eventually(t, "the first value is nowhere", firstIsGone) // The node tidies up after it has said Done.

	f.OK("rollout", "undo", "--wait")
	rig.Equal(t, "the file after the undo", n.Read("/etc/db.conf"), "one "+values["3"])
	rig.Equal(t, "the first value stays away", firstIsGone(), true)
	f.OK("delete", "config", "db", "--wait")
	rig.Eventually(t, "no value is left once no config names the secret", func() bool { return leaks(filesUnder(t, n.Root), values) == nil })
}
