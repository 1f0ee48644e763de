package test

import (
	"archive/tar"
	"compress/gzip"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// unpack returns a bundle's files by name.
func unpack(t *testing.T, bundle string) map[string]string {
	t.Helper()
	plain, err := gzip.NewReader(strings.NewReader(bundle))
	rig.Must(t, err)
	files := map[string]string{}
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		rig.Must(t, err)
		if header.Typeflag == tar.TypeReg {
			data, err := io.ReadAll(archive)
			rig.Must(t, err)
			files[path.Base(header.Name)] = string(data)
		}
	}
}

// leaks returns the secrets that are in a bundle in any spelling.
func leaks(files, secrets map[string]string) (found []string) {
	all := strings.Join(slices.Collect(maps.Values(files)), "\n")
	for what, secret := range secrets {
		spellings := []string{secret, url.QueryEscape(secret), url.PathEscape(secret), hex.EncodeToString([]byte(secret))}
		// Within a longer text, base64 may begin at any of three bytes.
		for skip := range 3 {
			whole := []byte(secret[skip : skip+(len(secret)-skip)/3*3])
			spellings = append(spellings, base64.StdEncoding.EncodeToString(whole), base64.URLEncoding.EncodeToString(whole))
		}
		if slices.ContainsFunc(spellings, func(s string) bool { return strings.Contains(all, s) }) {
			found = append(found, what)
		}
	}
	slices.Sort(found)
	return found
}

func TestASupportBundleHasNoSecrets(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	viewer := f.Path("viewer.yaml")
	rig.Write(t, viewer, f.OK("user", "create", "oncall", "--role", "viewer"), 0o600)
	keyIn := func(file string) string {
		return matches(t, `PRIVATE KEY-----(?:\s|\\n)+([\w+/]{64})`, rig.Read(file))[0]
	}
	secrets := map[string]string{
		"file": "file's secret/1", "unit": "unit-secret=2", "hash": "$6$salt$hash-secret-3", "header": "header secret 4",
		"query": "query-secret-5", "login": "login-secret-6", "argument": "argument-secret-7", "hook": "hook-secret-8",
		"token": strings.Split(f.Token, ".")[2], "seal key": strings.TrimSpace(rig.Read(f.Path("data/seal.key"))),
		"admin's key": keyIn(f.Path("data/admin.key")), "viewer's key": keyIn(viewer), "node's key": keyIn(n.Root + "/var/lib/lockstep/identity.json"),
	}
	f.Roll(
		rig.Config("file", rig.Files("/etc/credentials", secrets["file"]), "kernelArguments: [password="+secrets["argument"]+"]"),
		rig.Config("unit", rig.Ignition(fmt.Sprintf(`systemd: {units: [{name: app.service, contents: "[Service]\nEnvironment=%s\n"}]}, `+
			`passwd: {users: [{name: core, passwordHash: %q}]}`, secrets["unit"], secrets["hash"]))))

	// One node fails in a hook that prints a managed file, and another is blocked on a download.
	n.Hook("pre-reboot", "20-careless", `cat "$LOCKSTEP_ROOT/etc/credentials"; echo "; `+secrets["hook"]+`"; exit 3`)
	f.Apply(rig.Config("next", rig.Files("/etc/next", "next")))
	f.Run("rollout", "status", "worker", "--wait").Refused(t, secrets["hook"])
	blocked := f.Machine("m1", "--token", strings.TrimSpace(f.OK("token", "create", "--label", "node-role.kubernetes.io/master=")))
	host := newFileHost(t, httptest.NewServer, nil)
	source := strings.Replace(host.URL, "//", "//me:"+secrets["login"]+"@", 1) + "/gone?sig=" + secrets["query"]
	f.Apply(rig.RoleConfig("master", "remote", rig.Ignition(fmt.Sprintf(
		`storage: {files: [{path: /etc/remote, contents: {source: %q, httpHeaders: [{name: X-Key, value: %q}], %s}}]}`, source, secrets["header"], pin256("")))))
	blocked.Start()
	blocked.AwaitMessage("cannot be downloaded")

	asViewer := rig.Execute(t, rig.Command(t, "lockstep", "support-bundle", "-", "--config", viewer))
	rig.Equal(t, "a viewer's warnings", asViewer.Stderr, "")
	for _, bundle := range []string{f.OK("support-bundle", "-"), asViewer.Stdout} {
		files := unpack(t, bundle)
		rig.Equal(t, "leaks", leaks(files, secrets), nil)
		rig.Equal(t, "files", strings.Join(slices.Sorted(maps.Keys(files)), " "),
			"README.txt audit.json configs.json events.json metrics.txt nodes.json nodes.txt pools.json revisions.json status.txt versions.json")
		for name, has := range map[string]string{
			"README.txt": "No part is missing", "audit.json": "oncall", "configs.json": "/etc/credentials", "revisions.json": `"number": 4`,
			"events.json": "a pre-reboot hook failed: pre-reboot.d/20-careless", "metrics.txt": `lockstep_pool_halted{pool="worker"} 1`,
			"nodes.json": "PROBLEM_BLOCKED", "nodes.txt": "Blocked", "pools.json": `"halted": true`, "status.txt": "Halted",
		} {
			rig.Contains(t, files[name], has)
		}
		var versions struct {
			Client, Server struct{ Version string }
			Daemons        map[string]int
		}
		rig.Must(t, json.Unmarshal([]byte(files["versions.json"]), &versions))
		rig.Contains(t, f.OK("version"), "lockstep "+versions.Client.Version+" (", "server   "+versions.Server.Version+" (")
		rig.Equal(t, "daemons", versions.Daemons, map[string]int{n.Status().GetVersion(): 2})
	}

	whole := f.Run("support-bundle", "-", "--hook-output")
	rig.Contains(t, whole.Stderr, "may be secret")
	rig.Equal(t, "leaks with --hook-output", leaks(unpack(t, whole.Stdout), secrets), []string{"file", "hook"})
	rig.Equal(t, "what the search finds in an admin's own view", leaks(map[string]string{"": f.OK("get", "configs", "file") + f.OK("get", "configs", "unit") +
		f.OK("get", "configs", "remote")}, secrets), []string{"argument", "file", "hash", "header", "login", "query", "unit"})
}

func TestASupportBundleOverwritesNothingAndKeepsWhatItCanGet(t *testing.T) {
	long.Test(t)
	t.Parallel()
	c := rig.NewCluster(t, 1, 1)
	f, dir := c.Servers[0].Fleet, t.TempDir()
	file := dir + "/bundle.tar.gz"
	rig.Write(t, file, "precious", 0o644)
	f.Run("support-bundle", file).Refused(t, "exists", "--force")
	rig.Equal(t, "the file", rig.Read(file), "precious")
	f.Run("support-bundle", dir, "--force").Refused(t, "not a regular file")
	f.Run("support-bundle", dir+"/missing/b.tar.gz").Refused(t, "cannot write "+dir+"/missing/b.tar.gz: no such file")
	f.OK("support-bundle", file, "--force")
	rig.Contains(t, unpack(t, rig.Read(file))["status.txt"], "worker")

	c.Members[0].Kill()
	f.Server.AwaitLog("lost the lease")
	partial := f.Run("support-bundle", dir+"/partial.tar.gz")
	rig.Equal(t, "the exit code without etcd", partial.Code, 0)
	files := unpack(t, rig.Read(dir+"/partial.tar.gz"))
	for _, said := range []string{partial.Stderr, files["README.txt"]} {
		rig.Contains(t, said, "warning: the bundle lacks the events", "etcd")
	}
	rig.Contains(t, files["metrics.txt"], "lockstep_store_up 0")

	f.Server.Kill()
	f.Run("support-bundle", file, "--force").Refused(t, "no bundle was made")
	rig.Contains(t, unpack(t, rig.Read(file))["status.txt"], "worker")
	entries, err := os.ReadDir(dir)
	rig.Must(t, err)
	rig.Equal(t, "files in the folder", len(entries), 2)
	for _, entry := range entries {
		info, err := entry.Info()
		rig.Must(t, err)
		rig.Equal(t, entry.Name()+"'s mode", info.Mode().Perm(), 0o600)
	}
}
