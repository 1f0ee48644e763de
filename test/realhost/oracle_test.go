//go:build realhost

package realhost

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_3/types"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"github.com/lockstep-fleet/lockstep/internal/dice"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// TestRandomConfigsEndAsWithIgnition gives each random config to the real Ignition and to the daemon's real host code, on two
// equal roots, and compares all that they leave. It allows only the differences in oracle_differences_test.go.
func TestRandomConfigsEndAsWithIgnition(t *testing.T) {
	wanted := 200
	if testing.Short() {
		wanted = 30
	}
	checkManualListsDifferences(t)
	o, filtered := newOracle(t), false
	for seed := uint64(0); o.tally[compared] < wanted && seed < uint64(10*wanted); seed++ {
		ran := false
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			ran = true
			o.try(t, seed)
		})
		filtered = filtered || !ran
	}
	for _, outcome := range slices.Sorted(maps.Keys(o.tally)) {
		t.Logf("%4d %s", o.tally[outcome], outcome)
	}
	if !filtered {
		rig.Equal(t, "configs compared", o.tally[compared], wanted)
	}
}

const compared = "compared"

// ignitionsOwnRefusals are the reasons for which Ignition does not take a config that Lockstep does. With any other, a broken
// test could pass over whole classes of configs.
var ignitionsOwnRefusals = regexp.MustCompile(`Ignition failed: .*(user(add|mod): group \S+ (exists|does not exist)|` +
	`A non-directory already exists and overwrite is false)`)

// oracle is what all seeds share.
type oracle struct {
	// dir has the layer base, the programs in bin, and a directory for the seed that is being tried.
	dir string
	// leader is the first process of the one container. Both programs ask a running systemd something, and it answers them.
	leader string
	// tally counts the configs by what came of them.
	tally map[string]int
}

// mountRoot mounts up over the base layer and the image, as root. The mounts end with the script's namespace.
const mountRoot = `
mkdir -p up work root
mount -t overlay overlay -o "lowerdir=$ORACLE/base:$IMAGE/root,upperdir=$PWD/up,workdir=$PWD/work" root
mount -t proc proc root/proc
mount -t tmpfs -o mode=755 tmpfs root/dev
mknod -m 666 root/dev/null c 1 3
for run in /run root/run; do
  mount -t tmpfs -o mode=755 tmpfs $run
  mkdir $run/systemd
  ln -s /proc/1/root/run/systemd/private $run/systemd/
done
`

// makeBase adds what random configs take a machine to have. As on Fedora CoreOS, sshd reads the file that Ignition writes keys
// to, and the last preset disables all other units. Ignition needs the SELinux setting, and a setfiles, to finish its stage.
const makeBase = `
chroot root sh -ec '
groupadd --system wheel
useradd --create-home --uid 1000 core
mkdir -p /x /etc/selinux
echo SELINUXTYPE=none >/etc/selinux/config
echo "AuthorizedKeysFile .ssh/authorized_keys.d/ignition" >/etc/ssh/sshd_config.d/keys.conf
echo "disable *" >/usr/lib/systemd/system-preset/99-default.preset
printf "[Install]\nWantedBy=a.target\n" >/usr/lib/systemd/system/os.service
printf "[Install]\nWantedBy=b.target\n" >/etc/systemd/system/own.service'
`

// furnishings are what a root may have of its own, at paths that random configs name.
var furnishings = []string{
	"install -d -m 750 -o core -g core /x/d",
	"mkdir -p /x/d; echo by hand >/x/d/e; chmod 600 /x/d/e",
	"mkdir -p /x/d; ln -s d /x/via",
	"echo by hand >/x/a-1; chown core:wheel /x/a-1; chmod 640 /x/a-1",
	"echo by hand >/home/core/notes; chown core:core /home/core/notes",
	"usermod --append --groups users --password own core",
	"echo enable app.service >/usr/lib/systemd/system-preset/50-app.preset",
	"cd /etc/systemd/system; mkdir a.target.wants; ln -s /lib/systemd/system/os.service a.target.wants/",
	"cd /etc/systemd/system; mkdir b.target.wants; ln -s ../own.service b.target.wants/",
	"ln -s /dev/null /etc/systemd/system/job@1.service",
}

const runIgnition = `
cat >config.ign
for stage in fetch files; do
  IGNITION_CONFIG_FILE=$PWD/config.ign "$IMAGE/ignition" -platform file -root "$PWD/root" -stage $stage \
    -log-to-stdout -config-cache "$PWD/cache.json" -state-file "$PWD/state" || exit 3
done
`

// applyPresets returns a script that does to a config's units what the first boot would. It takes one unit at a time, because
// `systemctl preset-all` gives up on all of them at one dangling alias. A unit that is missing or masked stops no boot.
func applyPresets(config types.Config) (script string) {
	for _, unit := range config.Systemd.Units {
		mode := "enable-only"
		if unit.Enabled != nil {
			mode = "full"
		}
		script += fmt.Sprintf("systemctl --root=\"$PWD/root\" --preset-mode=%s preset %s || true\n", mode, unit.Name)
	}
	return script
}

func newOracle(t *testing.T) *oracle {
	bridgeAddress(t) // A container needs the bridge to boot.
	c := newContainer(t, nil, "oracle")
	c.boot()
	o := &oracle{dir: t.TempDir(), leader: c.leader(), tally: map[string]int{}}
	rig.Must(t, os.Chmod(filepath.Dir(o.dir), 0o711)) // Ignition writes a user's keys as that user.
	rig.Must(t, syscall.Mount("tmpfs", o.dir, "tmpfs", 0, "mode=755"))
	t.Cleanup(func() { rig.Must(t, syscall.Unmount(o.dir, syscall.MNT_DETACH)) })

	rig.Write(t, filepath.Join(o.dir, "bin/setfiles"), "#!/bin/sh\ncat >/dev/null\n", 0o755)
	run(t, "go", "build", "-tags", "realhost", "-o", filepath.Join(o.dir, "bin"), "../../client/node/internal/applyonce")
	base := filepath.Join(o.dir, "base")
	rig.Must(t, os.Mkdir(base, 0o755))
	rig.Must(t, o.inRoot(t, filepath.Join(o.dir, "first"), makeBase, nil))
	run(t, "cp", "-a", filepath.Join(o.dir, "first/up")+"/.", base)
	return o
}

// refusal is the error of a program that will not take a config. Every other error is a fault.
type refusal string

func (r refusal) Error() string { return string(r) }

// inRoot runs a script in dir, after mountRoot, among the container's processes and in its network. Status 3 is a refusal.
func (o *oracle) inRoot(t *testing.T, dir, script string, stdin []byte) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	cmd := exec.CommandContext(t.Context(), "nsenter", "--target", o.leader, "--pid", "--net",
		"timeout", "60", "unshare", "--mount-proc", "sh", "-ec", "umask 022"+mountRoot+script)
	cmd.Env = []string{"ORACLE=" + o.dir, "IMAGE=" + image(t, debian), "PATH=" + o.dir + "/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	cmd.Dir, cmd.Stdin = dir, bytes.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	switch {
	case err == nil:
		return nil
	case cmd.ProcessState.ExitCode() == 3:
		return refusal(out)
	}
	return fmt.Errorf("%w\n%s", err, out)
}

// randomConfig returns a seed's config, with no kernel arguments, which the files stage does not apply.
func randomConfig(t *testing.T, seed uint64) types.Config {
	var config types.Config
	rig.Must(t, yaml.UnmarshalStrict([]byte("{ignition: {version: 3.3.0}, "+dice.New(seed, 1).Config()+"}"), &config))
	config.KernelArguments = types.KernelArguments{}
	return config
}

// randomFurnishings returns a script that gives a root some things of its own.
func randomFurnishings(seed uint64) string {
	d, chosen := dice.New(seed, 0), []string{"true"}
	for _, command := range furnishings {
		if d.OneIn(3) {
			chosen = append(chosen, command)
		}
	}
	return "chroot root sh -ec '" + strings.Join(chosen, "\n") + "'"
}

// runLockstep renders a config as the server does, and has the daemon's code apply it.
func (o *oracle) runLockstep(t *testing.T, dir string, config []byte) error {
	objects, findings := renderer.Read([]renderer.File{{Name: "random.ign", Data: config}}, renderer.Options{})
	if objects == nil {
		return refusal(fmt.Sprint(findings))
	}
	rendered, findings := renderer.Render(objects.Configs)
	if rendered == nil {
		return refusal(fmt.Sprint(findings))
	}
	spec, err := proto.Marshal(rendered.Spec)
	if err != nil {
		return err
	}
	request, err := json.Marshal(map[string]any{"Spec": spec, "Contents": objects.Contents})
	if err != nil {
		return err
	}
	return o.inRoot(t, dir, "applyonce root", request)
}

func (o *oracle) try(t *testing.T, seed uint64) {
	dir := filepath.Join(o.dir, "seed")
	defer func() { rig.Must(t, os.RemoveAll(dir)) }()
	config, furnish := randomConfig(t, seed), randomFurnishings(seed)
	text, err := json.Marshal(config)
	rig.Must(t, err)
	defer func() {
		if t.Failed() {
			t.Logf("the root: %s\nthe config: %s", furnish, text)
		}
	}()
	rig.Must(t, o.inRoot(t, dir+"/before", furnish, nil))
	run(t, "cp", "-a", dir+"/before", dir+"/ignition")
	run(t, "cp", "-a", dir+"/before", dir+"/lockstep")

	overwriting, err := json.Marshal(withOverwrite(config, dir+"/before/up"))
	rig.Must(t, err)
	var ignitionErr error
	var running sync.WaitGroup
	running.Go(func() { ignitionErr = o.inRoot(t, dir+"/ignition", runIgnition+applyPresets(config), overwriting) })
	lockstepErr := o.runLockstep(t, dir+"/lockstep", text)
	running.Wait()
	for _, err := range []error{ignitionErr, lockstepErr} {
		if !errors.As(err, new(refusal)) {
			rig.Must(t, err)
		}
	}

	switch {
	case ignitionErr != nil && lockstepErr != nil:
		o.tally["refused by both"]++
	case ignitionErr != nil:
		o.tally["refused by Ignition alone"]++
		if !ignitionsOwnRefusals.MatchString(ignitionErr.Error()) {
			t.Errorf("Ignition fails for a reason that may be the test's own:\n%s", ignitionErr)
		}
	case lockstepErr != nil:
		o.checkRefusal(t, lockstepErr)
	default:
		o.tally[compared]++
		roots := o.snapshots(t, dir+"/before/up", dir+"/ignition/up", dir+"/lockstep/up")
		o.compare(t, trial{Config: config, before: roots[0], ignition: roots[1], lockstep: roots[2]})
	}
}
