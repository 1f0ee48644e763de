package forecast

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// world is one pool, in which /etc/app restarts a service.
type world struct {
	*testing.T
	blobs    map[string][]byte
	loads    int
	contents pb.Disclosure
	// was and becomes are the pool's settings before and after the apply.
	was, becomes *pb.PoolSpec
}

func newWorld(t *testing.T) *world { return &world{T: t, blobs: map[string][]byte{}} }

func (w *world) must(err error) {
	if w.Helper(); err != nil {
		w.Fatal(err)
	}
}

func (w *world) put(data string) *pb.Blob {
	b := blob.Of([]byte(data))
	w.blobs[b.GetDigest()] = append([]byte{}, data...)
	return b
}

func (w *world) file(path, contents string) *pb.File {
	return &pb.File{Path: path, Mode: 0o644, Contents: w.put(contents)}
}

func (w *world) render(files ...*pb.File) *pb.RenderedRef {
	return w.ref(&pb.MachineSpec{Files: files})
}

func (w *world) ref(spec *pb.MachineSpec) *pb.RenderedRef {
	data, err := proto.Marshal(spec)
	w.must(err)
	b := w.put(string(data))
	return &pb.RenderedRef{Name: "rendered-worker-" + b.GetDigest()[:32], Hash: b.GetDigest()[:32], Spec: b}
}

func (w *world) plan(before, after *pb.RenderedRef, nodes ...*record.Node) *pb.PoolPlan {
	w.Helper()
	head := func(target *pb.RenderedRef, settings *pb.PoolSpec) *fleet.Head {
		spec := &pb.PoolSpec{Name: "worker", NodeSelector: "!other", Paused: settings.GetPaused(), Rollout: settings.GetRollout()}
		h, err := fleet.NewHead(1, &record.Catalog{
			Pools: []*record.Pool{{Spec: spec, Target: target, Provenance: w.put("")}},
			Disruption: &pb.DisruptionPolicy{Files: []*pb.DisruptionRule{
				{Match: "/etc/app", Actions: []*pb.Action{{Type: pb.ActionType_ACTION_TYPE_RESTART, Unit: "app.service"}}},
			}},
		}, nil)
		w.must(err)
		return h
	}
	in := Input{Before: head(before, w.was), After: head(after, w.becomes), Contents: w.contents, Load: func(digest string) ([]byte, error) {
		w.loads++
		return w.blobs[digest], nil
	}}
	in.Fleet = connected(nodes...)
	resp, err := Make(in)
	w.must(err)
	return resp.GetPools()[0]
}

func connected(nodes ...*record.Node) *fleet.Fleet {
	f := fleet.New()
	f.SetServer("server", 1)
	for _, n := range nodes {
		n.Session = &record.Session{Lease: 1}
		f.SetNode(n.GetName(), n)
	}
	return f
}

func TestEachNodeIsPricedFromWhereItStands(t *testing.T) {
	w := newWorld(t)
	before, after := w.render(w.file("/etc/app", "1"), w.file("/etc/x", "1")), w.render(w.file("/etc/app", "2"), w.file("/etc/x", "1"))
	older := w.render(w.file("/etc/app", "1"), w.file("/etc/x", "0"))
	lost := &pb.RenderedRef{Name: "lost", Hash: "lost", Spec: blob.Of([]byte("lost"))}
	attempt := func(p pb.Phase) *record.Attempt {
		return &record.Attempt{Target: older, Events: []*record.Event{{Phase: p}}}
	}
	const nothing, restart, reboot = pb.Cost_COST_UNCHANGED, pb.Cost_COST_RESTART, pb.Cost_COST_REBOOT
	for name, c := range map[string]struct {
		node        *record.Node
		least, most pb.Cost
	}{
		"up to date":    {&record.Node{Current: before}, restart, restart},
		"behind":        {&record.Node{Current: older}, reboot, reboot},
		"already there": {&record.Node{Current: after, Report: &pb.Report{Drifted: []string{"/etc/x"}}}, nothing, nothing},
		"new":           {&record.Node{}, nothing, reboot},
		"unknown":       {&record.Node{Current: lost}, nothing, reboot},
		"drifted":       {&record.Node{Current: before, Report: &pb.Report{Drifted: []string{"/etc/x"}}}, restart, reboot},
		"only fetched":  {&record.Node{Current: before, Attempt: attempt(phase.Fetched)}, restart, restart},
		"switching":     {&record.Node{Current: before, Attempt: attempt(phase.Rebooting)}, nothing, reboot},
	} {
		p := w.plan(before, after, c.node)
		if f, bound := p.GetForecasts()[0], c.least != c.most; f.GetLeastCost() != c.least || f.GetCost() != c.most ||
			p.GetTally().GetUpperBound() != bound || len(f.GetDoubts()) > 0 != bound {
			t.Errorf("%s: want from %v to %v, got %v", name, c.least, c.most, f)
		}
	}
}

func TestDriftIsPricedOnlyWhereItIsPutRight(t *testing.T) {
	const report, repair = pb.DriftPolicy_DRIFT_POLICY_UNSPECIFIED, pb.DriftPolicy_DRIFT_POLICY_REPAIR
	for _, c := range []struct {
		level  int32
		policy pb.DriftPolicy
		want   pb.Cost
	}{
		{2, report, pb.Cost_COST_RESTART},
		{2, repair, pb.Cost_COST_REBOOT},
		{1, report, pb.Cost_COST_REBOOT},
	} {
		w := newWorld(t)
		w.was = &pb.PoolSpec{Rollout: &pb.RolloutPolicy{Drift: c.policy}}
		w.becomes = w.was
		before := w.render(w.file("/etc/app", "1"), w.file("/etc/x", "1"))
		after := w.render(w.file("/etc/app", "2"), w.file("/etc/x", "1"))
		n := &record.Node{ProtocolLevel: c.level, Current: before, Report: &pb.Report{Drifted: []string{"/etc/app", "/etc/x"}}}
		if got := w.plan(before, after, n).GetForecasts()[0].GetCost(); got != c.want {
			t.Errorf("level %d under %v: got %v, want %v", c.level, c.policy, got, c.want)
		}
	}
}

func TestALargeFleetIsPricedInGroups(t *testing.T) {
	w := newWorld(t)
	versions := []*pb.RenderedRef{w.render(w.file("/etc/app", "1")), w.render(w.file("/etc/app", "0"), w.file("/etc/x", "0"))}
	var nodes []*record.Node
	for i := range 10_000 {
		nodes = append(nodes, &record.Node{Name: fmt.Sprint("n", i), Current: versions[i%2]})
	}
	p := w.plan(versions[0], w.render(w.file("/etc/app", "2")), nodes...)
	if len(p.GetForecasts()) != 2 || p.GetTally().GetRestart() != 5000 || p.GetTally().GetReboot() != 5000 || w.loads > 20 {
		t.Errorf("got %d groups and %v, with %d loads", len(p.GetForecasts()), p.GetTally(), w.loads)
	}
}

func TestRemoteContentsGoByHash(t *testing.T) {
	w := newWorld(t)
	remote := func(url, hash string) *pb.RenderedRef {
		return w.render(&pb.File{Path: "/etc/app", Mode: 0o644, Contents: &pb.Blob{Remote: &pb.Remote{
			Url: "https://me:hunter2@files.example/" + url + "?sig=hunter2", Hash: hash, Headers: []*pb.Header{{Name: "Key", Value: "hunter2"}},
		}}})
	}
	one := "sha256-" + w.put("1").GetDigest()
	for name, c := range map[string]struct {
		before    *pb.RenderedRef
		cost      pb.Cost
		uncertain bool
	}{
		"was inline":           {w.render(w.file("/etc/app", "1")), pb.Cost_COST_UNCHANGED, false},
		"another URL":          {remote("old", one), pb.Cost_COST_UNCHANGED, false},
		"another hash":         {remote("new", "sha256-"+w.put("2").GetDigest()), pb.Cost_COST_RESTART, false},
		"another kind of hash": {remote("new", "sha512-"+strings.Repeat("0", 128)), pb.Cost_COST_RESTART, true},
	} {
		d := w.plan(c.before, remote("new", one)).GetDifferences()[0]
		if all := protojson.Format(d); d.GetCost() != c.cost || d.GetUncertain() != c.uncertain || strings.Contains(all, "hunter2") ||
			!strings.Contains(all, "https://files.example/new ("+one) {
			t.Errorf("%s: got %s", name, all)
		}
	}
}

func TestSecretsStayOut(t *testing.T) {
	w := newWorld(t)
	spec := &pb.MachineSpec{
		KernelArguments: []string{"iscsi_password=hunter2"},
		Directories:     []*pb.Directory{{Path: "/etc/closed", Mode: 0o700}},
		Users:           []*pb.User{{Name: "core", PasswordHash: new("neverShown")}},
		Groups:          []*pb.Group{{Name: "ops", PasswordHash: new("neverShown")}},
		FirstBoot:       w.put(`{"keyFile": "hunter2"}`),
		Files: []*pb.File{
			{Path: "/etc/private", Mode: 0o640, Contents: w.put("hunter2")}, w.file("/etc/closed/in", "hunter2 2"),
			w.file("/var/lib/kubelet/config.json", "hunter2 3"), w.file("/etc/tls/server.key", "hunter2 4"),
			w.file("/etc/pem", "-----BEGIN EC PRIVATE KEY-----\nhunter2\n"),
			w.file("/etc/mixed", "PasswordAuthentication no\nAPI_TOKEN=hunter2\nproxy http://me:hunter2@proxy.example\n"+
				"usermod -p '$y$j9T$neverShown$x'\npassword_pbkdf2 root grub.pbkdf2.sha512.1.neverShown\n"),
		},
	}
	for contents, want := range map[pb.Disclosure][2]int{
		pb.Disclosure_DISCLOSURE_UNSPECIFIED: {0, 1}, pb.Disclosure_DISCLOSURE_NONE: {0, 0}, pb.Disclosure_DISCLOSURE_ALL: {9, 1}, 99: {0, 0},
	} {
		w.contents = contents
		all := protojson.Format(w.plan(w.render(), w.ref(spec))) + protojson.Format(w.plan(w.ref(spec), w.render()))
		if got := [2]int{strings.Count(all, "hunter2") / 2, strings.Count(all, "PasswordAuthentication no") / 2}; got != want ||
			want[0] == 0 && strings.Contains(all, "hunter2") || strings.Contains(all, "neverShown") {
			t.Errorf("%v: got %v secrets and settings, want %v:\n%s", contents, got, want, all)
		}
	}
}

func TestDiffsAreBounded(t *testing.T) {
	w := newWorld(t)
	var lines []string
	for i := range 100_000 {
		lines = append(lines, fmt.Sprint(i%97))
	}
	before := w.render(w.file("/a", "\x00\x01"), w.file("/b", strings.Join(lines, "\n")), w.file("/c", "short"))
	slices.Reverse(lines)
	d := w.plan(before, w.render(w.file("/a", "\xff"), w.file("/b", strings.Join(lines, "\n")), w.file("/c", strings.Repeat("x", 5000)))).GetDifferences()
	if d[0].GetDiff() != "" || !strings.Contains(d[0].GetOmitted(), "binary (2 bytes -> 1 byte") {
		t.Errorf("a binary file: %v", d[0])
	}
	if n := strings.Count(d[1].GetDiff(), "\n"); n != maxLines || !strings.Contains(d[1].GetOmitted(), "more lines") {
		t.Errorf("a long diff has %d lines, and says %q", n, d[1].GetOmitted())
	}
	if len(d[2].GetDiff()) > maxLine+200 {
		t.Errorf("a long line takes %d bytes", len(d[2].GetDiff()))
	}
}

func TestSettingsThatSetNodesGoingAreCounted(t *testing.T) {
	w := newWorld(t)
	older, target := w.render(w.file("/etc/x", "0")), w.render(w.file("/etc/x", "1"))
	behind, drifted := &record.Node{Current: older}, &record.Node{Current: target, Report: &pb.Report{Drifted: []string{"/etc/x"}}}
	with := func(r *pb.RolloutPolicy) *pb.PoolSpec { return &pb.PoolSpec{Rollout: r} }
	const repair = pb.DriftPolicy_DRIFT_POLICY_REPAIR
	paused, repairing := &pb.PoolSpec{Paused: true}, with(&pb.RolloutPolicy{Drift: repair})
	for name, c := range map[string]struct {
		was, becomes *pb.PoolSpec
		node         *record.Node
		reboots      int32
	}{
		"resumed":              {paused, nil, behind, 1},
		"resumed, and done":    {paused, nil, &record.Node{Current: target}, 0},
		"resumed, and drifted": {paused, nil, drifted, 0},
		"paused":               {nil, paused, behind, 0},
		"no more approval":     {with(&pb.RolloutPolicy{Steps: []*pb.Step{{Approve: true}}}), nil, behind, 1},
		"more failures":        {nil, with(&pb.RolloutPolicy{MaxFailures: &pb.Amount{Value: 3}}), behind, 1},
		"another order":        {nil, with(&pb.RolloutPolicy{OrderBy: "rack"}), behind, 0},
		"starts to repair":     {nil, repairing, drifted, 1},
		"repairs in any case":  {repairing, with(&pb.RolloutPolicy{Drift: repair, OrderBy: "rack"}), drifted, 0},
		"resumes a repair":     {&pb.PoolSpec{Paused: true, Rollout: repairing.GetRollout()}, repairing, drifted, 1},
	} {
		w.was, w.becomes = c.was, c.becomes
		if p := w.plan(target, target, c.node); p.GetTally().GetReboot() != c.reboots {
			t.Errorf("%s: want %d to reboot, got %v", name, c.reboots, p)
		}
	}
}

func TestALaggingNodeThatMovesToAPoolOfTheSameHashIsCounted(t *testing.T) {
	w := newWorld(t)
	older, target := w.render(w.file("/etc/x", "0")), w.render(w.file("/etc/x", "1"))
	head := func(worker, infra string) *fleet.Head {
		h, err := fleet.NewHead(1, &record.Catalog{Pools: []*record.Pool{
			{Spec: &pb.PoolSpec{Name: "infra", NodeSelector: infra}, Target: target, Provenance: w.put("")},
			{Spec: &pb.PoolSpec{Name: "worker", NodeSelector: worker}, Target: target, Provenance: w.put("")},
		}}, nil)
		w.must(err)
		return h
	}
	resp, err := Make(Input{
		Before: head("!other", "other"), After: head("other", "!other"),
		Load:  func(digest string) ([]byte, error) { return w.blobs[digest], nil },
		Fleet: connected(&record.Node{Name: "behind", Current: older}, &record.Node{Name: "done", Current: target}),
	})
	w.must(err)
	infra := resp.GetPools()[0]
	if !proto.Equal(infra.GetTally(), &pb.Tally{Nodes: 2, Reboot: 1, Unchanged: 1}) ||
		!slices.Equal(infra.GetForecasts()[0].GetNodes(), []string{"behind"}) {
		t.Errorf("got %v", resp)
	}
}

func TestAnotherWayToDownloadIsToldWithoutItsSecret(t *testing.T) {
	w := newWorld(t)
	remote := func(key string) *pb.RenderedRef {
		return w.render(&pb.File{Path: "/etc/app", Mode: 0o644, Contents: &pb.Blob{Remote: &pb.Remote{Url: "https://a.example/a?sig=" + key, Hash: "sha256-0"}}})
	}
	d := w.plan(remote("hunter1"), remote("hunter2")).GetDifferences()
	if len(d) != 1 || d[0].GetName() != "/etc/app" || d[0].GetCost() != pb.Cost_COST_UNCHANGED || strings.Contains(protojson.Format(d[0]), "hunter") {
		t.Errorf("got %v", d)
	}
}

func TestLinesAreMasked(t *testing.T) {
	for line, want := range map[string]string{
		`curl -H "Authorization: Basic aHVudGVy" x`:     `curl -H "Authorization: (hidden)`,
		`curl "https://a.example/f?sig=hunter2" -o f`:   `curl "https://a.example/f?(hidden)" -o f`,
		`git clone https://hunter2@a.example/r`:         `git clone https://(hidden)@a.example/r`,
		`proxy=http://me:hunter2@a.example`:             `proxy=http://me:(hidden)@a.example`,
		`usermod -p "\$6\$salt\$hunter2" core`:          `usermod -p "\(hidden)" core`,
		`DB_PASS=hunter2`:                               `DB_PASS=(hidden)`,
		`passwd=hunter2`:                                `passwd=(hidden)`,
		`wpa_psk=hunter2`:                               `wpa_psk=(hidden)`,
		`    auth_pass hunter2`:                         `    auth_pass (hidden)`,
		`register --activationkey hunter2`:              `register --activationkey (hidden)`,
		`login --client-secret hunter2`:                 `login --client-secret (hidden)`,
		`PasswordAuthentication no`:                     "",
		`password requisite pam_pwquality.so`:           "",
		`passwd: files sss`:                             "",
		`proxy_pass http://127.0.0.1:8080;`:             "",
		`authorization:`:                                "",
		`ExecStart=/bin/fetch ssh://git@a.example/repo`: "",
	} {
		if got := new(forecaster).mask(line); got != cmp.Or(want, line) {
			t.Errorf("%s\nbecomes %s", line, got)
		}
	}
}

func TestADiffIsSentOnce(t *testing.T) {
	file := func(name, config string) *pb.Difference {
		return &pb.Difference{Kind: "file", Name: name, Config: config, Diff: "+12345\n"}
	}
	pools := []*pb.PoolPlan{
		{Name: "a", Differences: []*pb.Difference{file("/x", "one")}},
		{Name: "b", Differences: []*pb.Difference{file("/x", "one"), file("/y", "one"), file("/z", "one")}},
		{Name: "c", Forecasts: []*pb.Forecast{{Differences: []*pb.Difference{file("/x", "two"), file("/z", "one")}}}},
	}
	f := newForecaster(Input{})
	f.unsent = 10
	var got []string
	for _, pool := range pools {
		all := f.limit(pool).GetDifferences()
		for _, forecast := range pool.GetForecasts() {
			all = append(all, forecast.GetDifferences()...)
		}
		for _, d := range all {
			got = append(got, d.GetSameAs()+"|"+d.GetDiff()+d.GetOmitted())
		}
	}
	const repeated = "the diff is the same as in pool a"
	if want := []string{"|+12345\n", "a|" + repeated, "|+12345\n", "|" + planFull, "|" + repeated, "|" + planFull}; !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}
