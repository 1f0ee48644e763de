package ignition

import (
	"bytes"
	"crypto/sha512"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/firstboot"
	"github.com/lockstep-fleet/lockstep/internal/service"
)

// preinstalledKey, in a config's URL, says that the machine's image has the daemon.
const preinstalledKey = "preinstalled"

// Binary is a lockstep-node. It is held in memory, so that an upgrade of its file cannot part it from its digest.
type Binary struct {
	data []byte
	// digest is a SHA-512, the one kind that every spec version verifies.
	digest string
}

// LoadBinary reads the daemon from a file.
func LoadBinary(file string) (*Binary, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(data, []byte("\x7fELF")) {
		return nil, fmt.Errorf("%s is not a Linux program; give a lockstep-node that is built for the new machines", file)
	}
	sum := sha512.Sum512(data)
	return &Binary{data, hex.EncodeToString(sum[:])}, nil
}

// Pointer returns the config that a machine boots with. Its version is the first that can send a header, and does not limit
// that of the config that it points to.
func (e *Endpoint) Pointer(secret string, cas []byte, preinstalled bool) []byte {
	url := e.URL()
	if preinstalled {
		url += "?" + preinstalledKey
	}
	var cfg types.Config
	cfg.Ignition.Version = withHeaders.String()
	cfg.Ignition.Config.Merge = []types.Resource{authorized(url, secret)}
	cfg.Ignition.Security.TLS.CertificateAuthorities = []types.Resource{inline(cas)}
	return canonical.Indented(cfg)
}

func authorized(url, secret string) types.Resource {
	return types.Resource{Source: &url, HTTPHeaders: types.HTTPHeaders{{Name: "Authorization", Value: new("Bearer " + secret)}}}
}

// joining is how one machine joins.
type joining struct {
	endpoint *Endpoint
	secret   string
	// cas are the fleet's CAs, in PEM.
	cas []byte
	// name is empty unless the token replaces a node.
	name         string
	preinstalled bool
}

// join adds the daemon, its unit, its token and its record.
func (b *builder) join(j joining, record firstboot.Record, v version) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	b.cfg.Storage.Directories = append(b.cfg.Storage.Directories, types.Directory{
		Node: types.Node{Path: firstboot.Dir}, DirectoryEmbedded1: types.DirectoryEmbedded1{Mode: new(0o700)},
	})
	b.file(firstboot.RecordFile, 0o600, inline(data))
	b.file(firstboot.TokenFile, 0o600, inline([]byte(j.secret+"\n")))
	command := []string{b.daemon(j, v), "run", "--server", strings.Join(j.endpoint.Servers, ","), "--token-file", firstboot.TokenFile}
	if j.name != "" {
		command = append(command, "--name", j.name)
	}
	return b.daemonUnit(service.Unit(command...))
}

func (b *builder) file(path string, mode int, contents types.Resource) {
	b.cfg.Storage.Files = append(b.cfg.Storage.Files, types.File{
		Node: types.Node{Path: path, Overwrite: new(true)}, FileEmbedded1: types.FileEmbedded1{Mode: &mode, Contents: contents},
	})
}

// daemon adds the binary if the machine needs it, and returns the command that runs it.
func (b *builder) daemon(j joining, v version) string {
	e := j.endpoint
	switch {
	case b.names(service.Executable):
	case j.preinstalled || e.Daemon == nil:
		return path.Base(service.Executable) // systemd looks in /usr/local/bin and /usr/bin.
	case v < withHeaders:
		b.file(service.Executable, 0o755, inline(e.Daemon.data)) // It has no way to send the token but in a URL, which it logs.
	default:
		download := authorized("https://"+e.Address+"/lockstep-node/"+e.Daemon.digest, j.secret)
		download.Verification.Hash = new("sha512-" + e.Daemon.digest)
		b.file(service.Executable, 0o755, download)
		// The pointer has the CA too, but a machine may be handed this config directly.
		b.trust(j.cas)
	}
	return service.Executable
}

// daemonUnit gives way to a unit file in the pool's config, which the daemon would otherwise write at once, with a reboot.
func (b *builder) daemonUnit(contents string) error {
	units := &b.cfg.Systemd.Units
	i := slices.IndexFunc(*units, func(u types.Unit) bool { return u.Name == service.Daemon })
	if i < 0 {
		i, *units = len(*units), append(*units, types.Unit{Name: service.Daemon})
	}
	u := &(*units)[i]
	if util.IsTrue(u.Mask) || util.IsFalse(u.Enabled) {
		return refusal{http.StatusConflict, "the pool's config masks or disables " + service.Daemon + ", so the machine would never join"}
	}
	if u.Enabled = new(true); u.Contents == nil && !b.names(path.Join(disruption.UnitDir, service.Daemon)) {
		u.Contents = &contents
	}
	return nil
}
