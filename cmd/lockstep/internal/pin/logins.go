package pin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/docker-credential-helpers/client"
	"github.com/docker/docker-credential-helpers/credentials"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

// logins finds a registry login as containers-auth.json(5) says: in the first file that has one for the image, the one
// for its longest namespace. The library's own keychain reads only one file, and picks among namespaces at random.
type logins struct{}

func (logins) Resolve(repository authn.Resource) (authn.Authenticator, error) {
	for _, from := range loginSources() {
		file, err := from.read()
		if err != nil {
			return nil, fmt.Errorf("reading the registry logins in %s: %w", from.name, err)
		}
		login, err := file.find(repository)
		if err != nil {
			return nil, fmt.Errorf("asking the credential helper that %s names: %w", from.name, err)
		}
		if login != (authn.AuthConfig{}) {
			return authn.FromConfig(login), nil
		}
	}
	return authn.Anonymous, nil
}

type loginSource struct {
	// name is a file's path, or dockerVariable.
	name string
	// legacy is the format of .dockercfg, which has the logins at its top level.
	legacy bool
}

// dockerVariable holds the contents of Docker's file. CI systems set it.
const dockerVariable = "DOCKER_AUTH_CONFIG"

func loginSources() []loginSource {
	// A folder that is not known gives no path, and never one below the working directory.
	in := func(dir, file string) string {
		if dir == "" {
			return ""
		}
		return filepath.Join(dir, file)
	}
	const podmans = "containers/auth.json"
	home, _ := os.UserHomeDir()
	primary := cmp.Or(
		os.Getenv("REGISTRY_AUTH_FILE"),
		in(os.Getenv("XDG_RUNTIME_DIR"), podmans),
		fmt.Sprintf("/run/containers/%d/auth.json", os.Getuid()),
	)
	return []loginSource{
		{name: primary},
		{name: in(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), in(home, ".config")), podmans)},
		{name: dockerVariable},
		{name: in(cmp.Or(os.Getenv("DOCKER_CONFIG"), in(home, ".docker")), "config.json")},
		{name: in(home, ".dockercfg"), legacy: true},
	}
}

type loginFile struct {
	Auths       map[string]authn.AuthConfig `json:"auths"`
	CredHelpers map[string]string           `json:"credHelpers"`
	CredsStore  string                      `json:"credsStore"`
}

func (s loginSource) read() (file loginFile, err error) {
	var data []byte
	if s.name == dockerVariable {
		data = []byte(os.Getenv(dockerVariable))
	} else if data, err = os.ReadFile(s.name); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return file, nil // Another user's /run/containers cannot even be searched.
	} else if err != nil {
		return file, err
	}
	if data, err = text.Decode(data); err != nil || strings.TrimSpace(string(data)) == "" {
		return file, err
	}
	if s.legacy {
		err = json.Unmarshal(data, &file.Auths)
	} else {
		err = json.Unmarshal(data, &file)
	}
	if err != nil { // The library's message may quote a password.
		return file, errors.New("it is damaged; remove it, and log in again")
	}
	return file, nil
}

// find returns the file's login for a repository, which is zero if it has none.
func (f loginFile) find(repository authn.Resource) (authn.AuthConfig, error) {
	registry := repository.RegistryStr()
	if key, ok := keyFor(f.CredHelpers, registry); ok {
		return askHelper(f.CredHelpers[key], key)
	}
	for scope := repository.String(); scope != "."; scope = path.Dir(scope) {
		// Docker leaves an empty entry for each login that its credsStore has.
		if key, ok := keyFor(f.Auths, scope); ok && hasSecret(f.Auths[key]) {
			return f.Auths[key], nil
		}
	}
	switch {
	case f.CredsStore == "":
		return authn.AuthConfig{}, nil
	case registry == name.DefaultRegistry:
		return askHelper(f.CredsStore, authn.DefaultAuthKey)
	}
	return askHelper(f.CredsStore, registry)
}

func hasSecret(login authn.AuthConfig) bool {
	return login.Password != "" || login.IdentityToken != "" || login.RegistryToken != ""
}

// keyFor returns the key that stands for a registry or a namespace. Of several spellings, it always picks the same.
func keyFor[T any](entries map[string]T, scope string) (string, bool) {
	if _, ok := entries[scope]; ok {
		return scope, true
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if scopeOf(key) == scope {
			return key, true
		}
	}
	return "", false
}

// scopeOf spells a key as the library spells a repository. Docker's older keys are URLs, whose path is no namespace.
func scopeOf(key string) string {
	if _, address, isURL := strings.Cut(key, "://"); isURL {
		key, _, _ = strings.Cut(address, "/")
	}
	host, namespace, _ := strings.Cut(key, "/")
	if host == "docker.io" || host == "registry-1.docker.io" {
		host = name.DefaultRegistry
	}
	return path.Join(host, namespace)
}

func askHelper(helper, server string) (authn.AuthConfig, error) {
	login, err := client.Get(client.NewShellProgramFunc("docker-credential-"+helper), server)
	switch {
	case credentials.IsErrCredentialsNotFound(err):
		return authn.AuthConfig{}, nil
	case err != nil:
		return authn.AuthConfig{}, err
	case login.Username == "<token>": // By this name, the helpers' protocol marks an identity token.
		return authn.AuthConfig{IdentityToken: login.Secret}, nil
	}
	return authn.AuthConfig{Username: login.Username, Password: login.Secret}, nil
}
