//go:build realhost

package realhost

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/testrepo"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// native returns a config of variant: lockstep for workers. Its keys are YAML, one an argument.
func native(name string, keys ...string) string {
	return "variant: lockstep\nversion: 1.0.0\npools: [worker]\nname: " + name + "\n" + strings.Join(keys, "\n") + "\n"
}

// inline returns an entry of storage.files.
func inline(path, text string, more ...string) string {
	return fmt.Sprintf("{path: %s, contents: {inline: %q}, %s}", path, text, strings.Join(more, ", "))
}

func storage(files ...string) string { return "storage: {files: [" + strings.Join(files, ", ") + "]}" }

// serve has a web server offer a directory at an address.
func serve(t *testing.T, address, dir string) *httptest.Server {
	listener, err := net.Listen("tcp", address)
	rig.Must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.FileServer(http.Dir(dir))}}
	server.Start()
	t.Cleanup(server.Close)
	return server
}

// manager is a package manager, and the image that has it.
type manager struct{ name, image string }

var managers = []manager{{"apt", debian}, {"dnf", debian}, {"dnf5", "debian-14"}}

// eachManager runs a test once with each package manager. A short run leaves dnf5 to the tests of the managers themselves.
func eachManager(t *testing.T, test func(*testing.T, *mirror)) {
	t.Parallel()
	for _, m := range managers {
		if testing.Short() && m.name == "dnf5" {
			continue
		}
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			withManager(t, m, test)
		})
	}
}

func withManager(t *testing.T, m manager, test func(*testing.T, *mirror)) {
	repository := testrepo.New(t, filepath.Join(t.TempDir(), "repo"))
	test(t, &mirror{m, repository, serve(t, bridgeAddress(t), repository.Dir), t})
}

// mirror is a repository of home-made packages.
type mirror struct {
	manager
	repository *testrepo.Repository
	*httptest.Server
	t *testing.T
}

func (m *mirror) add(packages ...testrepo.Package) {
	if m.name == "apt" {
		m.repository.Debs(packages...)
	} else {
		m.repository.RPMs(packages...)
	}
}

// fleet starts a server, and containers that use the mirror. Each runs a script before it joins.
func (m *mirror) fleet(pool string, scripts ...string) (*rig.Fleet, []*container) {
	f := rig.NewFleetAt(m.t, bridgeAddress(m.t))
	f.Apply(rig.Pool("worker", pool))
	var all []*container
	for i, script := range scripts {
		c := newContainer(m.t, f, fmt.Sprint("n", i+1))
		c.image = m.image
		c.boot()
		if m.name == "apt" {
			c.sh("echo 'deb [trusted=yes] " + m.URL + " ./' >/etc/apt/sources.list")
		} else {
			c.sh("rm /etc/os-release; printf 'ID=fedora\nVERSION_ID=9\n' >/etc/os-release")
			c.sh("printf '[test]\nname=test\ngpgcheck=0\nbaseurl=" + m.URL + "\n' >/etc/yum.repos.d/test.repo")
		}
		c.sh(script)
		c.install(f.Address)
		all = append(all, c)
	}
	return f, all
}

// byHand is the script with which an administrator installs packages.
func (m *mirror) byHand(names string) string {
	if m.name == "apt" {
		return "apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq " + names + " && apt-get clean"
	}
	return m.name + " install -y -q " + names
}

// versions is the script that prints the versions of some packages, and whatever is wrong with the database.
func (m *mirror) versions(names string) string {
	if m.name == "apt" {
		return "dpkg --audit; ls /var/lib/dpkg/updates; dpkg-query -Wf '${db:Status-Status} ${Version}\n' " + names + " | sed -n 's/^installed //p'"
	}
	return "rpm --verifydb; rpm -q --qf '%{VERSION}-%{RELEASE}\n' " + names + " | grep -v 'not installed'"
}

// scripted returns a package with a service that notes its version, and scripts that first run a command with their own names.
func scripted(version, before string) testrepo.Package {
	script := func(name string) string { return before + " " + name + "-" + version }
	return testrepo.Package{
		Name: "app", Version: version, Preinst: script("preinst"), Postinst: script("postinst"), Prerm: script("prerm"), Postrm: script("postrm"),
		Conffiles: map[string]string{"/etc/app/app.conf": "as in " + version + "\n", "/etc/app/edited.conf": "as in " + version + "\n"},
		Files: map[string]string{
			"/usr/bin/app":                        "#!/bin/sh\necho " + version + " >/run/app\nexec sleep infinity\n",
			"/usr/lib/systemd/system/app.service": service("ExecStart=/usr/bin/app"),
		},
	}
}

// said returns the message of the node's last event of a phase, or rig.Absent.
func (m *machine) said(p pb.Phase) string {
	events, err := m.Fleet.API.Events(m.t.Context(), &pb.ListEventsRequest{Node: m.Name})
	rig.Must(m.t, err)
	for _, e := range slices.Backward(events) {
		if e.GetPhase() == p {
			return e.GetMessage()
		}
	}
	return rig.Absent
}
