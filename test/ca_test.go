package test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vincent-petithory/dataurl"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func caStatus(t *testing.T, f *rig.Fleet) *pb.AuthorityStatus {
	t.Helper()
	s := &pb.AuthorityStatus{}
	rig.Must(t, protojson.Unmarshal([]byte(f.OK("ca", "status", "-o", "json")), s))
	return s
}

// awaitLeft waits until exactly these are left, each given as "NAME REASON".
func awaitLeft(t *testing.T, f *rig.Fleet, want ...string) {
	t.Helper()
	var got []string
	defer func() {
		if t.Failed() {
			t.Logf("left: %q", got)
		}
	}()
	rig.Eventually(t, "these are left: "+strings.Join(want, ", "), func() bool {
		got = nil
		for _, s := range caStatus(t, f).GetLeft() {
			got = append(got, s.GetName()+" "+strings.TrimPrefix(s.GetReason().String(), "STRAGGLER_REASON_"))
		}
		return slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
	})
}

// rotate begins a rotation in a fleet of one server, and waits for its new admin.yaml. It returns the new CA's id.
func rotate(t *testing.T, f *rig.Fleet) string {
	t.Helper()
	f.OK("ca", "rotate")
	rig.Eventually(t, "the server writes a new admin.yaml", func() bool { return len(loadConfig(t, f.Path("data/admin.yaml")).Authorities()) == 2 })
	f.Connect()
	return caStatus(t, f).GetCurrent().GetId()
}

func idOfToken(token string) string { return strings.Split(token, ".")[1] }

// savedIdentity returns the credentials that a machine would start with.
func savedIdentity(t *testing.T, m *rig.Machine) (cfg client.Config) {
	t.Helper()
	rig.Must(t, json.Unmarshal([]byte(m.Read("/var/lib/lockstep/identity.json")), &cfg))
	return cfg
}

func awaitTrust(t *testing.T, m *rig.Machine, ids ...string) {
	t.Helper()
	rig.Eventually(t, m.Name+" is connected, and trusts only "+strings.Join(ids, " and "), func() bool {
		return slices.Equal(savedIdentity(t, m).Authorities(), ids) && m.Status().GetConnected()
	})
}

// handshaker returns a function that connects without the SDK, and keeps its session ticket from one call to the next.
func handshaker(t *testing.T, address, ca string, cfg client.Config) func() (resumed bool, err error) {
	pair, err := tls.X509KeyPair([]byte(cfg.Certificate), []byte(cfg.Key))
	rig.Must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca))
	dialer := tls.Dialer{Config: &tls.Config{
		RootCAs: roots, Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2"}, ClientSessionCache: tls.NewLRUClientSessionCache(1),
	}}
	return func() (bool, error) {
		conn, err := dialer.DialContext(t.Context(), "tcp", address)
		if err != nil {
			return false, err
		}
		defer func() { _ = conn.Close() }()
		_, err = conn.Read(make([]byte, 1)) // The server's settings, or its refusal of the certificate.
		return conn.(*tls.Conn).ConnectionState().DidResume, err
	}
}

func TestTheCAIsReplacedInMidRolloutWithANodeOffAndAServerKilled(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1, 2)
	f, killed, survivor := c.Fleet, c.Servers[0], c.Servers[1]
	f.Apply(rig.Pool("worker", "rollout: {offlineNodes: Ignore}"), versioned("1"))
	m := f.Join(3)
	updating, held, off := m[0], m[1], m[2]
	firstName := f.Pool("worker").GetTarget()
	oncall := f.User("oncall", "operator", "--pool", "worker", "--ttl", "2000h")
	oldUser, oldNode, oldAdmin := loadConfig(t, oncall), savedIdentity(t, held), loadConfig(t, f.Path("data/admin.yaml"))
	off.Kill()
	f.OK("node", "hold", held.Name)
	updating.Shut("drain")
	f.Apply(versioned("2"))
	updating.Await(phase.Granted)

	survivor.OK("ca", "rotate")
	killed.Server.Kill()
	rig.Contains(t, f.Run("get", "pools").Stderr, "run `lockstep user renew`")
	f.Run("ca", "finish", "--force").Refused(t, "your own credentials")
	rig.Equal(t, "what renewing warns of", f.Run("user", "renew").Stderr, "")
	f.Connect()
	current := caStatus(t, f).GetCurrent().GetId()
	rig.Contains(t, f.OK("ca", "rotate"), current, "already")
	tokens := []string{idOfToken(killed.Token), idOfToken(survivor.Token)}
	awaitLeft(t, f, "oncall NOT_RENEWED", tokens[0]+" NOT_RENEWED", tokens[1]+" NOT_RENEWED", "n3 OFFLINE")
	f.Run("ca", "finish").Refused(t, "cut off user oncall, node n3;")
	rig.Contains(t, f.OK("ca", "status"), "lockstep user renew", "ends with the finish", "is offline")

	// A renewal that was never saved is no evidence, and leaves the old credentials working.
	interrupted, err := client.Connect(oldUser)
	rig.Must(t, err)
	defer func() { _ = interrupted.Close() }()
	_, err = interrupted.Renew(t.Context(), oldUser)
	rig.Must(t, err)
	f.OK("token", "revoke", tokens[0])
	liveToken := tokens[1] + " NOT_RENEWED"
	awaitLeft(t, f, "oncall NOT_RENEWED", liveToken, "n3 OFFLINE")

	bundle := loadConfig(t, f.Path("data/admin.yaml")).CA
	streamsEndWith := openStreams(t, dialAs(t, survivor.Address, bundle, oldAdmin))
	lasting := dialAs(t, survivor.Address, bundle, oldNode)
	rig.Must(t, callEmpty(t, lasting, "/grpc.health.v1.Health/Check"))
	shake := handshaker(t, survivor.Address, bundle, oldNode)
	for _, want := range []bool{false, true} {
		resumed, err := shake()
		rig.Must(t, err)
		rig.Equal(t, "whether the session is resumed", resumed, want)
	}

	link := f.Path("link.yaml")
	rig.Must(t, os.Symlink(oncall, link))
	rig.Contains(t, f.As(link, "user", "renew").Stdout, "renewed")
	before, after := pki.ParseBundle([]byte(oldUser.Certificate))[0], pki.ParseBundle([]byte(loadConfig(t, oncall).Certificate))[0]
	rig.Equal(t, "the user's name and role", after.Subject.String(), before.Subject.String())
	rig.Equal(t, "the user's expiry", after.NotAfter, before.NotAfter)
	// The admin's own calls do not hide that an old copy has opened those streams.
	awaitLeft(t, f, "admin NOT_RENEWED", liveToken, "n3 OFFLINE")
	f.Run("ca", "finish").Refused(t, "user admin", "node n3")
	f.OK("user", "renew")
	awaitLeft(t, f, liveToken, "n3 OFFLINE")
	f.Run("ca", "finish").Refused(t, "node n3")
	off.Start()
	awaitLeft(t, f, liveToken)
	rig.Equal(t, "the phase of the node in mid-update", updating.Status().GetPhase(), phase.Granted)
	rig.Contains(t, f.OK("ca", "status"), "Run `lockstep ca finish`")
	rig.Contains(t, f.OK("ca", "finish"), "token "+tokens[1]+" cut off")

	streamsEndWith("CA was replaced")
	rig.Equal(t, "a call on a connection from before", status.Code(callEmpty(t, lasting, "/grpc.health.v1.Health/Check")), codes.Unauthenticated)
	if _, err := shake(); err == nil || !strings.Contains(err.Error(), "bad certificate") {
		t.Errorf("a certificate of the old CA, with a ticket: %v", err)
	}
	stale, err := oldUser.Marshal()
	rig.Must(t, err)
	rig.Write(t, f.Path("stale.yaml"), string(stale), 0o600)
	f.As(f.Path("stale.yaml"), "get", "pools").Refused(t, "CA was replaced", "lockstep user create oncall --replace")
	rig.Equal(t, "the renewed user's exit code", f.As(oncall, "get", "pools").Code, 0)

	// The server that missed all this takes over.
	killed.Server.Start()
	rig.Eventually(t, "the server that was down follows", func() bool {
		return slices.Equal(loadConfig(t, killed.Path("data/admin.yaml")).Authorities(), []string{current})
	})
	survivor.Server.Terminate(time.Minute)
	updating.Open("drain")
	f.OK("node", "unhold", held.Name)
	for _, machine := range m {
		awaitTrust(t, machine, current)
	}
	f.Settle()
	rig.Equal(t, "the versions", versions(m), []string{"2", "2", "2"})
	rig.Equal(t, "the update that was under way", updating.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)
	awaitLeft(t, f)
	f.Apply(rig.Pool("worker", "paused: true"), versioned("1"))
	rig.Equal(t, "the name of the first config", f.Pool("worker").GetTarget(), firstName)
	audit := f.OK("audit")
	rig.Contains(t, audit, "begin to replace the CA", "renew the credentials of user oncall", "with "+current)
	rig.Equal(t, "whether a restore was assumed", strings.Contains(audit, "the restore"), false)
}

// firstBoot asks for a config as Ignition does with a pointer, and returns the pointer's token too.
func firstBoot(e endpoint, pointer string) (token string, err error) {
	cfg, roots := e.parse(pointer).Ignition, x509.NewCertPool()
	cas, err := dataurl.DecodeString(*cfg.Security.TLS.CertificateAuthorities[0].Source)
	rig.Must(e.t, err)
	roots.AppendCertsFromPEM(cas.Data)
	req, err := http.NewRequestWithContext(e.t.Context(), http.MethodGet, e.url, nil)
	rig.Must(e.t, err)
	bearer := *cfg.Config.Merge[0].HTTPHeaders[0].Value
	req.Header.Set("Authorization", bearer)
	resp, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}).RoundTrip(req)
	if err == nil {
		rig.Equal(e.t, "the status", resp.StatusCode, http.StatusOK)
		err = resp.Body.Close()
	}
	return strings.TrimPrefix(bearer, "Bearer "), err
}

func TestAForcedFinishCutsOffInWordsAndTokensFromEitherSideWorkOrAreRefused(t *testing.T) {
	t.Parallel()
	e := newEndpoint(t)
	f := e.Fleet
	f.Apply(versioned("1"))
	off := f.Join(1)[0]
	f.OK("node", "label", off.Name, "rack=7")
	boot, target := off.BootID(), f.Pool("worker").GetTarget()
	off.Kill()
	_, stubborn := f.Agent("stubborn", f.Token)
	works := func(name, pointer string) {
		t.Helper()
		token, err := firstBoot(e, pointer)
		rig.Must(t, err)
		f.Agent(name, token)
	}

	before := e.pointer("--preinstalled")
	current := rotate(t, f)
	during := e.pointer("--preinstalled")
	works("before", before)
	works("during", during)
	rig.Contains(t, f.OK("ca", "status"), "must be upgraded first")
	rig.Contains(t, f.OK("ca", "finish", "--force"), "node n1 cut off", "node stubborn cut off", "token "+idOfToken(f.Token)+" cut off")
	rig.Contains(t, f.OK("ca", "finish"), "already")
	rig.Eventually(t, "the stream of the old CA ends", func() bool { return stubborn.Err() != nil })
	rig.Contains(t, stubborn.Err().Error(), "CA was replaced")
	rig.Eventually(t, "the node whose stream ended is offline", func() bool { return !f.Node("stubborn").Status().GetConnected() })

	works("during-2", during)
	works("after", e.pointer("--preinstalled"))
	token, err := firstBoot(e, before)
	if err == nil {
		t.Error("a pointer from before is served")
	}
	late := f.Machine("late", "--token", token)
	rig.Execute(t, rig.Command(t, late.Binary, late.Args...)).Refused(t, "since its CA was replaced", "lockstep token create")
	rig.Contains(t, f.OK("token", "list", "-o", "json"), "the change of CA")

	off.Start()
	off.AwaitLog("lockstep token create --replace n1")
	rig.Eventually(t, "the node's status says why it is cut off", func() bool {
		return strings.Contains(rig.Execute(t, rig.Command(t, off.Binary, "status", "--root", off.Root)).Stdout, "CA was replaced")
	})
	rig.Contains(t, f.OK("ca", "status"), "lockstep token create --replace n1")
	off.Kill()
	replacing := strings.TrimSpace(f.OK("token", "create", "--replace", off.Name))
	off.Args = append(off.Args, "--token", replacing)
	off.Start()
	awaitTrust(t, off, current)
	rig.Equal(t, "what the node kept", []string{off.Status().GetCurrent(), off.Status().GetLabels()["rack"], off.Read("/etc/version"), off.BootID()},
		[]string{target, "7", "1", boot})
	_, err = client.Join(t.Context(), client.Config{Servers: []string{f.Address}}, off.Name, replacing)
	rig.Contains(t, status.Convert(err).Message(), "is used up")
}

func TestWhatWasCutOffStaysSoInTheNextChangeOfCA(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Join(1)[0].Kill()
	f.User("ann", "viewer")
	unseen := f.User("bob", "viewer")
	old := f.Path("old.yaml")
	rig.Write(t, old, rig.Read(unseen), 0o600)
	rotate(t, f)
	rig.Contains(t, f.As(unseen, "user", "renew").Stdout, "renewed")
	f.As(old, "get", "pools")
	f.OK("ca", "finish", "--force")
	awaitLeft(t, f, "n1 CUT_OFF", "ann CUT_OFF", "bob CUT_OFF")
	rig.Equal(t, "the exit code with the copy that was renewed", f.As(unseen, "get", "pools").Code, 0)
	awaitLeft(t, f, "n1 CUT_OFF", "ann CUT_OFF")
	rig.Equal(t, "users who are cut off", strings.Count(f.OK("user", "list"), "CutOff"), 1)
	rig.Eventually(t, "the server drops the old CA", func() bool { return len(loadConfig(t, f.Path("data/admin.yaml")).Authorities()) == 1 })

	rotate(t, f)
	f.As(unseen, "user", "renew")
	awaitLeft(t, f, "n1 CUT_OFF", "ann CUT_OFF")
	rig.Contains(t, f.OK("ca", "status"), "Run `lockstep ca finish`", "user create ann --replace", "token create --replace n1")
	lacks(t, f.OK("ca", "finish"), "cut off")
	awaitLeft(t, f, "n1 CUT_OFF", "ann CUT_OFF")
	f.OK("user", "create", "ann", "--replace")
	awaitLeft(t, f, "n1 CUT_OFF")
	lacks(t, f.OK("user", "list"), "CutOff")
}

func TestBackupsFromBeforeAndDuringAChangeOfCA(t *testing.T) {
	t.Parallel()
	f, ann, bob := rig.NewFleet(t), newPublicKey(t, "ann"), newPublicKey(t, "bob")
	f.Apply(coreKeys("", ann, bob))
	m := f.Join(1)[0]
	f.Settle()
	first := caStatus(t, f).GetCurrent().GetId()
	keep := func(name string) {
		backUp(t, f)
		rig.Must(t, os.Rename(f.Path("backup"), f.Path(name)))
	}
	goBackTo := func(name string) {
		loseDisk(t, f)
		restore(t, f, "--restore", f.Path(name))
	}
	awaitRevoked := func() {
		t.Helper()
		rig.Eventually(t, "the server has both revocations", func() bool { return strings.Count(f.OK("key", "list"), "SHA256:") == 2 })
		rig.Equal(t, "the keys on the node", strings.Contains(m.Read(lockstepKeys), "ssh-"), false)
	}
	keep("before")

	// Until the rotation is finished, a node can go back to the old CA.
	awaitTrust(t, m, first, rotate(t, f))
	f.OK("key", "revoke", ann.fingerprint, "--wait")
	goBackTo("before")
	awaitTrust(t, m, first)

	current := rotate(t, f)
	awaitLeft(t, f)
	keep("during")
	rig.Write(t, f.Path("renewed.yaml"), rig.Read(f.Path("data/admin.yaml")), 0o600)
	f.OK("ca", "finish")
	awaitTrust(t, m, current)
	f.OK("key", "revoke", bob.fingerprint, "--wait")

	goBackTo("during")
	awaitRevoked()
	awaitLeft(t, f)
	rig.Equal(t, "what the node trusts while the old CA is back", savedIdentity(t, m).Authorities(), []string{current})
	f.OK("ca", "finish")
	rig.Eventually(t, "the server drops the old CA", func() bool { return len(pki.ParseBundle([]byte(rig.Read(f.Path("data/ca.crt"))))) == 1 })

	f.Server.Kill()
	rig.Must(t, os.RemoveAll(f.Path("data/etcd")))
	rig.Execute(t, rig.Command(t, f.Server.Binary, append(f.Server.Args, "--restore", f.Path("before"), "--seal-key", f.Path("kept.key"))...)).
		Refused(t, "from before the fleet's CA was replaced")

	// This server has the old CA's key, as someone would who had stolen it.
	goBackTo("before")
	m.AwaitLog("gone back to before the fleet's CA was replaced")
	f.As(f.Path("renewed.yaml"), "get", "pools").Refused(t, "gone back to before")
	rig.Equal(t, "what the node trusts", savedIdentity(t, m).Authorities(), []string{current})
	m.Kill()
	m.Args = append(m.Args, "--token", strings.TrimSpace(f.OK("token", "create", "--replace", m.Name)))
	m.Start()
	awaitTrust(t, m, first)
	awaitRevoked()
}
