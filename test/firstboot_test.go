package test

import (
	"crypto/sha512"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/vincent-petithory/dataurl"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// endpoint is a fleet that serves first boot, and a client that trusts only its CA.
type endpoint struct {
	*rig.Fleet
	t      *testing.T
	url    string
	client *http.Client
}

func newEndpoint(t *testing.T, flags ...string) endpoint {
	address := rig.FreeAddress(t)
	f := rig.NewFleet(t, append(flags, "--ignition-listen", address)...)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(rig.Read(f.Path("data/ca.crt"))))
	e := endpoint{f, t, "https://" + address + "/config", &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}}
	e.Token = e.token()
	return e
}

func (e endpoint) pointer(flags ...string) string {
	return e.OK(append([]string{"token", "create", "--ignition"}, flags...)...)
}

// token returns the one in a new pointer config.
func (e endpoint) token(flags ...string) string {
	pointer := e.parse(e.pointer(append(flags, "--preinstalled")...))
	return strings.TrimPrefix(*pointer.Ignition.Config.Merge[0].HTTPHeaders[0].Value, "Bearer ")
}

// get asks as an Ignition of a spec version does, or with no version as curl does.
func (e endpoint) get(url, token, version string) (code int, body string) {
	e.t.Helper()
	req, err := http.NewRequestWithContext(e.t.Context(), http.MethodGet, url, nil)
	rig.Must(e.t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	if version != "" {
		req.Header.Set("Accept", "application/vnd.coreos.ignition+json;version="+version+", */*;q=0.1")
	}
	resp, err := e.client.Do(req)
	rig.Must(e.t, err)
	defer func() { _ = resp.Body.Close() }()
	data, err := io.ReadAll(resp.Body)
	rig.Must(e.t, err)
	return resp.StatusCode, string(data)
}

func (e endpoint) refused(url, token, version string, code int, says ...string) {
	e.t.Helper()
	got, body := e.get(url, token, version)
	rig.Equal(e.t, "the status, with "+body[:min(len(body), 300)], got, code)
	rig.Contains(e.t, body, says...)
}

func (e endpoint) parse(text string) types.Config {
	e.t.Helper()
	cfg, report, err := v3_5.ParseCompatibleVersion([]byte(text))
	if err != nil || report.IsFatal() || strings.Contains(strings.ToLower(report.String()), "unused key") {
		e.t.Fatalf("%v\n%s\n%.2000s", err, report, text)
	}
	return cfg
}

func (e endpoint) config(token string) types.Config {
	e.t.Helper()
	_, body := e.get(e.url, token, "")
	return e.parse(body)
}

func served(cfg types.Config, path string) types.Resource {
	if i := slices.IndexFunc(cfg.Storage.Files, func(f types.File) bool { return f.Path == path }); i >= 0 {
		return cfg.Storage.Files[i].Contents
	}
	return types.Resource{}
}

func inline(r types.Resource) string {
	if r.Source != nil {
		if decoded, err := dataurl.DecodeString(*r.Source); err == nil {
			return string(decoded.Data)
		}
	}
	return rig.Absent
}

func TestFirstBootServesOnlyATokensOwnPool(t *testing.T) {
	t.Parallel()
	e := newEndpoint(t, "--log-level", "debug")
	e.Apply(rig.Config("w", rig.Files("/etc/role", "worker")), rig.RoleConfig("master", "m", rig.Files("/etc/role", "master")))
	once, revoked, master := e.token("--uses", "1"), e.token(), e.token("--label", "node-role.kubernetes.io/master=")
	e.OK("token", "revoke", revoked)
	rig.Equal(t, "what each token reads",
		[]string{inline(served(e.config(once), "/etc/role")), inline(served(e.config(master), "/etc/role"))}, []string{"worker", "master"})
	e.refused(e.url+"/master", once, "", http.StatusForbidden, "only for the pool worker")
	code, _ := e.get(e.url+"/worker", once, "")
	rig.Equal(t, "its own pool by name", code, http.StatusOK)
	e.Apply(rig.Pool("gone"))
	stranded := e.token("--label", "node-role.kubernetes.io/gone=")
	e.OK("delete", "pool", "gone")
	e.refused(e.url, stranded, "", http.StatusConflict, "match no pool")
	plain := strings.TrimSpace(e.OK("token", "create", "--hold", "--uses", "1"))
	e.refused(e.url, plain, "", http.StatusForbidden, "only for joining")
	rig.Equal(t, "the fetches on record", strings.Count(e.OK("audit"), "for first boot, from "), 3)
	rig.Contains(t, e.OK("audit", "--actor", "token "+strings.Split(master, ".")[1]), "fetch rendered-master-")

	e.Agent("n1", once) // Reading has not used it up.
	for says, token := range map[string]string{
		"needs a join token": "", "not a join token": e.Token[:40], "was revoked": revoked, "is used up": once, "expired": e.token("--ttl", "1ms"),
		"is wrong": e.Token[:14] + strings.Repeat("a", 26) + e.Token[40:],
	} {
		e.refused(e.url, token, "", http.StatusUnauthorized, says)
	}
	e.refused(e.url+"/"+e.Token+"?token="+e.Token, "", "", http.StatusUnauthorized)
	log := rig.Read(e.Server.Log)
	rig.Contains(t, log, "served a first boot", "was revoked")
	for _, token := range []string{e.Token, once, revoked, master} {
		rig.Equal(t, "a secret is in the log", strings.Contains(log, strings.Split(token, ".")[2]), false)
	}
}

func TestAPointerLeadsToAllThatAMachineNeedsToJoin(t *testing.T) {
	t.Parallel()
	e := newEndpoint(t)
	follow := func(flags ...string) (token string, cfg types.Config) {
		pointer := e.parse(e.pointer(flags...)).Ignition
		rig.Equal(t, "the CA", inline(pointer.Security.TLS.CertificateAuthorities[0]), rig.Read(e.Path("data/ca.crt")))
		token = strings.TrimPrefix(*pointer.Config.Merge[0].HTTPHeaders[0].Value, "Bearer ")
		_, body := e.get(*pointer.Config.Merge[0].Source, token, "3.3.0")
		return token, e.parse(body)
	}
	token, cfg := follow()
	rig.Equal(t, "the token", inline(served(cfg, "/var/lib/lockstep/join-token")), token+"\n")
	rig.Contains(t, *cfg.Systemd.Units[0].Contents,
		"ExecStart=/usr/local/bin/lockstep-node run --server "+e.Address+" --token-file /var/lib/lockstep/join-token\n")
	daemon := served(cfg, "/usr/local/bin/lockstep-node")
	_, binary := e.get(*daemon.Source, token, "")
	sum := sha512.Sum512([]byte(binary))
	rig.Equal(t, "the daemon's hash", *daemon.Verification.Hash, "sha512-"+hex.EncodeToString(sum[:]))
	rig.Equal(t, "it is the one beside the server", binary == rig.Read(rig.Command(t, "lockstep-node").Path), true)
	e.refused(*daemon.Source, "", "", http.StatusUnauthorized)
	e.refused(*daemon.Source+"0", token, "", http.StatusNotFound)

	e.Agent("db-1", e.Token)
	_, cfg = follow("--preinstalled", "--replace", "db-1")
	rig.Equal(t, "the download", served(cfg, "/usr/local/bin/lockstep-node"), types.Resource{})
	rig.Contains(t, *cfg.Systemd.Units[0].Contents, "ExecStart=lockstep-node run ", "--name db-1\n")

	e.Run("token", "create", "--ignition", "--label", "node-role.kubernetes.io/none=").Refused(t, "match no pool")
	rig.NewFleet(t).Run("token", "create", "--ignition").Refused(t, "--ignition-listen")
	bare := newEndpoint(t, "--ignition-node-binary=", "--advertise", "fleet.example:443", "--ignition-advertise", "boot.example:8443")
	bare.Run("token", "create", "--ignition").Refused(t, "--ignition-node-binary", "--preinstalled")
	rig.Contains(t, bare.pointer("--preinstalled"), "https://boot.example:8443/config")
	rig.Contains(t, *bare.config(bare.Token).Systemd.Units[0].Contents, "--server fleet.example:443 ")
}

func TestFirstBootSpeaksTheVersionThatIsAskedFor(t *testing.T) {
	t.Parallel()
	small := t.TempDir() + "/daemon"
	rig.Write(t, small, "\x7fELF", 0o755)
	e := newEndpoint(t, "--ignition-node-binary", small)
	e.Apply(rig.Config("a", rig.Files("/etc/a", "a"), "kernelArguments: [nosmt]"))
	for asked, want := range map[string]string{
		"": "3.5.0", "3.0.0": "3.0.0", "3.1.0": "3.1.0", "3.2.0": "3.2.0", "3.3.0": "3.3.0", "3.4.0": "3.4.0", "3.5.0": "3.5.0",
	} {
		_, body := e.get(e.url, e.Token, asked)
		cfg := e.parse(body)
		version, _, _ := util.GetConfigVersion([]byte(body))
		rig.Equal(t, "the version for "+asked, version.String(), want)
		rig.Equal(t, "the file", inline(served(cfg, "/etc/a")), "a")
		rig.Equal(t, want+" has the argument", len(cfg.KernelArguments.ShouldExist) == 1, want >= "3.3.0")
		rig.Equal(t, want+" has the daemon inline", inline(served(cfg, "/usr/local/bin/lockstep-node")) == "\x7fELF", want == "3.0.0")
	}
	e.refused(e.url, e.Token, "2.2.0", http.StatusNotAcceptable, "3.0.0 to 3.6.0")
	e.Apply(rig.Config("disk", rig.Ignition("storage: {luks: [{name: data, device: /dev/vdb, discard: true}]}")))
	e.refused(e.url, e.Token, "3.3.0", http.StatusNotAcceptable, "3.3.0 cannot carry", "storage.luks.0.discard")
	rig.Equal(t, "the volume", e.config(e.Token).Storage.Luks[0].Name, "data")
}

func TestNewMachinesGetATargetOnceThePoolHasCompletedIt(t *testing.T) {
	t.Parallel()
	e := newEndpoint(t)
	gets := func(contents, config, why string) {
		t.Helper()
		rig.Equal(t, "the file", inline(served(e.config(e.Token), "/etc/a")), contents)
		rig.Contains(t, e.OK("rollout", "status", "worker"), "new machines get "+config, why)
		rig.Contains(t, e.OK("get", "pools", "worker"), "First boot", config, why)
	}
	e.Apply(rig.Config("a", rig.Files("/etc/a", "one")))
	first := e.Pool("worker").GetTarget()
	gets("one", first, "no nodes")
	e.Join(1)
	e.OK("rollout", "pause", "worker")
	e.Apply(rig.Config("a", rig.Files("/etc/a", "two")))
	gets("one", first, "the last completed config")
	e.OK("rollout", "resume", "worker")
	e.Settle()
	gets("two", e.Pool("worker").GetTarget(), "which the pool has completed")
}
