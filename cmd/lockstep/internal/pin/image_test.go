package pin

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
)

// newHome moves to an empty home, and hides the logins of whoever runs the test.
func newHome(t *testing.T) string {
	home := t.TempDir()
	t.Chdir(home)
	t.Setenv("HOME", home)
	t.Setenv("XDG_RUNTIME_DIR", home+"/run")
	for _, variable := range []string{"REGISTRY_AUTH_FILE", "XDG_CONFIG_HOME", "DOCKER_CONFIG", dockerVariable} {
		t.Setenv(variable, "")
	}
	return home
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}
}

// entries takes keys and user names in turn.
func entries(keysAndUsers ...string) string {
	var all []string
	for i := 0; i < len(keysAndUsers); i += 2 {
		auth := base64.StdEncoding.EncodeToString([]byte(keysAndUsers[i+1] + ":password"))
		all = append(all, fmt.Sprintf(`%q: {"auth": %q}`, keysAndUsers[i], auth))
	}
	return "{" + strings.Join(all, ", ") + "}"
}

func auths(keysAndUsers ...string) string { return `{"auths": ` + entries(keysAndUsers...) + "}" }

func expectUser(t *testing.T, image, want string) {
	t.Helper()
	repository, err := name.NewRepository(image)
	if err != nil {
		t.Fatal(err)
	}
	found, err := logins{}.Resolve(repository)
	if err != nil {
		t.Fatal(err)
	}
	if login, err := found.Authorization(); err != nil || login.Username != want {
		t.Errorf("%s: got %+v and %v, want the user %q", image, login, err, want)
	}
}

func TestTheFirstFileWithALoginWins(t *testing.T) {
	home := newHome(t)
	expectUser(t, "a.test/os", "")
	write(t, ".dockercfg", entries("a.test", "legacy"))
	expectUser(t, "a.test/os", "legacy")
	write(t, ".docker/config.json", auths("a.test/os", "docker", "b.test", "docker"))
	expectUser(t, "a.test/os", "docker")
	t.Setenv(dockerVariable, auths("a.test", "ci"))
	expectUser(t, "a.test/os", "ci")
	for _, file := range []string{".config/containers/auth.json", "run/containers/auth.json"} {
		write(t, file, auths("a.test", file))
		expectUser(t, "a.test/os", file)
	}
	write(t, "named.json", auths("a.test", "named"))
	t.Setenv("REGISTRY_AUTH_FILE", home+"/named.json")
	expectUser(t, "a.test/os", "named")
	expectUser(t, "b.test/os", "docker")
}

func TestTheLongestNamespaceWins(t *testing.T) {
	newHome(t)
	write(t, "run/containers/auth.json", auths(
		"a.test/red", "red", "a.test/blue", "blue", "a.test/blue/os", "os", "https://b.test:5000/v1/", "url",
		"docker.io/team", "team", "https://index.docker.io/v1/", "hub"))
	for image, user := range map[string]string{
		"a.test/red/os": "red", "a.test/blue/x/y": "blue", "a.test/blue/os": "os", "a.test/green/os": "", "a.test/redder/os": "",
		"b.test:5000/os": "url", "b.test/os": "", "docker.io/team/os": "team", "docker.io/other/os": "hub",
	} {
		expectUser(t, image, user)
	}
}

func TestCredentialHelpersAreAsked(t *testing.T) {
	t.Setenv("PATH", newHome(t))
	write(t, "docker-credential-own", `#!/bin/sh
read -r server
[ "$server" = c.test ] && echo 'credentials not found in native keychain' && exit 1
echo "{\"Username\": \"for $server\", \"Secret\": \"password\"}"
`)
	write(t, "run/containers/auth.json", `{"credHelpers": {"a.test": "own"}, "auths": `+entries("a.test", "stale")+"}")
	write(t, ".docker/config.json", `{"credsStore": "own", "auths": {"b.test": {}}}`)
	for image, user := range map[string]string{"a.test/os": "for a.test", "b.test/os": "for b.test", "c.test/os": ""} {
		expectUser(t, image, user)
	}
}

// registry stands in for the network, so that a registry can have any address and nothing is dialled.
type registry struct {
	scheme, challenge string

	mu sync.Mutex
	// plain counts the requests that came without TLS.
	plain int
}

func (r *registry) RoundTrip(req *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if req.URL.Scheme == "http" {
		r.plain++
	}
	if req.URL.Scheme != r.scheme {
		return nil, http.ErrSchemeMismatch
	}
	w := httptest.NewRecorder()
	switch user, _, _ := req.BasicAuth(); {
	case user == "ada":
		_, _ = io.WriteString(w, `{"schemaVersion": 2}`)
	case r.challenge == "redirect":
		http.Redirect(w, req, "http://"+req.URL.Host+req.URL.Path, http.StatusFound)
	default:
		w.Header().Set("WWW-Authenticate", r.challenge)
		w.WriteHeader(http.StatusUnauthorized)
	}
	resp := w.Result()
	resp.Request = req
	return resp, nil
}

func TestOnlyARegistryOnLoopbackIsAskedWithoutHTTPS(t *testing.T) {
	newHome(t)
	const basic = `Basic realm="a"`
	for _, c := range []struct {
		host, scheme, challenge string
		works                   bool
	}{
		{"10.1.2.3:5000", "https", basic, true},
		{"10.1.2.3:5000", "http", basic, false},
		{"192.168.1.2", "http", basic, false},
		{"a.localhost:5000", "http", basic, false},
		{"a.test", "https", "redirect", false},
		{"127.0.0.1:5000", "http", basic, true},
		{"localhost:5000", "http", basic, true},
		{"[::1]:5000", "http", basic, true},
	} {
		write(t, "run/containers/auth.json", auths(c.host, "ada"))
		network := &registry{scheme: c.scheme, challenge: c.challenge}
		_, err := imageDigest(t.Context(), c.host+"/os:9", network)
		if (err == nil) != c.works || err != nil && !strings.Contains(err.Error(), "without HTTPS") {
			t.Errorf("%+v: got %v", c, err)
		}
		if onLoopback := c.works && c.scheme == "http"; !onLoopback && network.plain > 0 {
			t.Errorf("%+v: %d requests went without TLS", c, network.plain)
		}
	}
}
