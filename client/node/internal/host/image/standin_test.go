package image

// bootc and rpm-ostree cannot be installed where these tests run, so the test binary stands in for them, and for
// ostree, podman and skopeo, through links on the PATH. Each stand-in's file names the upstream source that it follows.

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	standInRootVariable = "LOCKSTEP_STAND_IN_ROOT"
	powerCut            = "the power went"
)

var standIns = map[string]map[string]standInCommand{
	"bootc": bootcStandIn, "rpm-ostree": rpmOSTreeStandIn, "ostree": ostreeStandIn, "podman": podmanStandIn, "skopeo": skopeoStandIn,
}

func init() {
	root, program := os.Getenv(standInRootVariable), filepath.Base(os.Args[0])
	if root == "" || standIns[program] == nil {
		return
	}
	w, err := loadWorld(root)
	if err == nil {
		err = w.run(program, os.Args[1:])
		if w.CutAfter > 0 {
			if w.CutAfter--; w.CutAfter == 0 {
				err = errors.New(powerCut)
			}
		}
		err = errors.Join(err, w.save())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// standInCommand is a subcommand. A flag that takes a value ends in "=", and operands is their number, or -1 for one
// or more.
type standInCommand struct {
	flags    string
	operands int
	run      func(*world, call) error
}

type call struct {
	flags    map[string][]string
	operands []string
}

func (c call) has(flag string) bool { return len(c.flags[flag]) > 0 }

func (c call) value(flag string) string { return strings.Join(c.flags[flag], "") }

// world is a host and what it can reach. It is kept in a file between commands.
type world struct {
	root string

	Registry     map[string]worldImage
	Repositories []string // The packages in the host's own.
	Offline      bool
	// StrictPolicy is a policy.json that rejects by default.
	StrictPolicy bool
	// Proxy is the version of the protocol of a skopeo that checks no signatures. It is empty for one that does.
	Proxy string
	// OSTree is its version. Before 2023.8 there is only the lock file, and quotes do not hold an argument together.
	OSTree string
	// Driver is the name of an update driver that is registered. It counts while its unit is among the Running.
	Driver  string
	Running []string
	Masked  []string
	// Busy is for how many more looks at the status a transaction runs. It then stages Leftover, if there is one.
	Busy     int
	Leftover *worldDeployment

	// CutAfter is how many more commands run before the power goes. Zero means that it stays on.
	CutAfter int

	Deployments []worldDeployment
	// Entries are the command lines in /boot/loader, in order.
	Entries []string
	Commits map[string]worldImage
	Refs    map[string]string
	// Cached are the images and packages that need no download.
	Cached       []string
	PodmanImages []string
	Container    string

	Downloads []string
	// Exposed says that a deployment was, as it was staged, free to boot.
	Exposed bool
	// Misuse has the command lines that the real programs do not know.
	Misuse []string
}

type worldImage struct {
	// Digest is that of the manifest for this architecture.
	Digest   string
	Packages []string
	// Arguments are in /usr/lib/bootc/kargs.d.
	Arguments []string
	// Bound is the image in /usr/lib/bootc/bound-images.d, if any.
	Bound    string
	SignedBy string
	// Root is the text of /usr/lib/ostree/prepare-root.conf.
	Root string
}

type worldDeployment struct {
	Commit, Base           string
	Serial                 int
	Reference, Refspec     string
	Packages, Removals     []string
	Arguments              []string
	Booted, Staged, Locked bool
	Pinned                 bool
	// Stateroot is empty for the default one.
	Stateroot string
	// PackagesFrom is the extensions image that was a repository when the packages were last resolved.
	PackagesFrom string
}

func (d worldDeployment) id() string { return fmt.Sprintf("%s.%d", d.Commit, d.Serial) }

func hashOf(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\n"))))
}

func loadWorld(root string) (*world, error) {
	w := &world{root: root}
	data, err := os.ReadFile(w.path("world.json"))
	if err != nil {
		return nil, err
	}
	return w, json.Unmarshal(data, w)
}

func (w *world) save() error {
	unwritten := w.writeBoot()
	data, err := json.Marshal(w)
	return errors.Join(unwritten, err, w.write("world.json", string(data)))
}

func (w *world) path(name string) string { return filepath.Join(w.root, name) }

func (w *world) exists(name string) bool {
	_, err := os.Stat(w.path(name))
	return err == nil
}

func (w *world) write(name, content string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(w.path(name)), 0o755), os.WriteFile(w.path(name), []byte(content), 0o644))
}

func (w *world) run(program string, args []string) error {
	for words := min(2, len(args)); words > 0; words-- {
		command, ok := standIns[program][strings.Join(args[:words], " ")]
		if !ok {
			continue
		}
		c := call{flags: map[string][]string{}}
		for _, arg := range args[words:] {
			if !strings.HasPrefix(arg, "-") {
				c.operands = append(c.operands, arg)
				continue
			}
			flag, value, takesValue := strings.Cut(arg, "=")
			c.flags[flag] = append(c.flags[flag], value)
			if takesValue {
				flag += "="
			}
			ok = ok && slices.Contains(strings.Fields(command.flags), flag)
		}
		if ok && (len(c.operands) == command.operands || command.operands < 0 && len(c.operands) > 0) {
			return command.run(w, c)
		}
	}
	return w.misuse(program + " " + strings.Join(args, " "))
}

func (w *world) misuse(what string) error {
	w.Misuse = append(w.Misuse, what)
	return fmt.Errorf("unknown usage: %s", what)
}

func (w *world) download(what string) error {
	if slices.Contains(w.Cached, what) {
		return nil
	}
	if w.Offline {
		return errors.New("no route to the network")
	}
	w.Cached, w.Downloads = append(w.Cached, what), append(w.Downloads, what)
	return nil
}

// tagAndDigest is what newReference refuses, in docker_transport.go of containers/image.
var tagAndDigest = regexp.MustCompile(`:[^/]*@`)

// pullImage returns the commit of the image in an ostree container reference. It always asks for the manifest.
func (w *world) pullImage(reference string) (string, error) {
	check, name, _ := strings.Cut(reference, "docker://")
	image, known := w.Registry[name]
	switch {
	case tagAndDigest.MatchString(name):
		return "", errors.New("a reference with both a tag and a digest is not supported")
	case check == "ostree-image-signed:" && !w.StrictPolicy:
		return "", errors.New("the policy's default is insecureAcceptAnything")
	case w.Offline:
		return "", errors.New("no route to the network")
	case !known:
		return "", errors.New("manifest unknown")
	}
	commit := hashOf("commit", image.Digest)
	w.Commits[commit] = image
	escaped := strings.NewReplacer(".", "_2E_", ":", "_3A_", "@", "_40_").Replace(name)
	w.Refs["ostree/container/image/docker_3A__2F__2F_"+escaped] = commit
	return commit, w.download(commit)
}

// prune drops the downloads that no deployment uses.
func (w *world) prune() {
	w.Cached = slices.DeleteFunc(w.Cached, func(what string) bool {
		return !slices.ContainsFunc(w.Deployments, func(d worldDeployment) bool {
			return d.Base == what || slices.Contains(d.Packages, what)
		})
	})
}

func (w *world) booted() int {
	return slices.IndexFunc(w.Deployments, func(d worldDeployment) bool { return d.Booted })
}

func (w *world) moveFirst(index int) {
	d := w.Deployments[index]
	w.Deployments = slices.Insert(slices.Delete(w.Deployments, index, index+1), 0, d)
}

// object is a JSON object whose members are already encoded.
type object map[string]json.RawMessage

func encoded[T string | int | bool | []string | object | []object](value T) json.RawMessage {
	data, _ := json.Marshal(value) // None of these types can fail.
	return data
}
