package apt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/job"
)

// session is a private apt: its settings, its indexes and the state that it takes the machine to be in.
type session struct {
	*Driver
	dir   string
	close func()
	// online means that it has the repositories' indexes. Otherwise it has no sources, and none of the machine's settings.
	online bool
	lists  string
	// zeroEpoch has the names and versions that a repository spells with the epoch 0, which dpkg leaves out.
	zeroEpoch map[[2]string]bool
	// preferences are the machine's own pins.
	preferences string
}

var references = regexp.MustCompile(`(?i)signed-by(=[^\s\]]*|:.*(\n[ \t]+/.*)*)|mirror\+file:\S+|(CaInfo|SslCert|SslKey)\s+"[^"]*"`)

// defaults are read before the machine's settings, which may change them.
const defaults = `Dir::Etc "%s/etc/apt";
Acquire::http::Timeout "30";
Acquire::https::Timeout "30";
Acquire::Retries "1";
APT::Get::Never-Include-Phased-Updates "true";
`

// overrides are read last. The hooks are for the machine's own indexes, and the store is closed to the user _apt.
const overrides = `Dir::State::status "%[1]s/status";
Dir::State::extended_states "%[1]s/marks";
Dir::State::Lists "%[2]s";
Dir::Cache "%[1]s/cache";
Dir::Cache::Archives "archives";
Dir::Cache::pkgcache "";
Dir::Cache::srcpkgcache "%[3]s";
Dir::Log "%[1]s/cache";
Dir::Log::Planner "";
Dir::Etc::Preferences "%[1]s/preferences";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke-Stats;
#clear APT::Install::Pre-Invoke;
#clear APT::Install::Post-Invoke-Success;
#clear AptCli::Hooks;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::DEP-11-icons;
#clear Acquire::IndexTargets::deb::DEP-11-icons-small;
#clear Acquire::IndexTargets::deb::CNF;
#clear Acquire::IndexTargets::deb::Contents-deb;
Acquire::Languages "none";
APT::Update::Error-Mode "any";
APT::Sandbox::User "root";
APT::Cmd::Pattern-Only "true";
APT::Solver "internal";
APT::Color "false";
APT::Ignore-Hold "false";
APT::Get::Assume-Yes "false";
APT::Get::AutomaticRemove "false";
APT::Get::Purge "false";
APT::Get::Fix-Missing "false";
APT::Get::Fix-Broken "false";
APT::Get::Show-User-Simulation-Note "false";
quiet "1";
`

// offline returns a session in memory, which works when the disk is full and whatever is in /etc/apt.
func (d *Driver) offline() (*session, error) {
	if err := os.MkdirAll(job.Dir, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(job.Dir, "apt")
	if err != nil {
		return nil, err
	}
	s := &session{Driver: d, dir: dir, close: func() { _ = os.RemoveAll(dir) }}
	if err := s.configure(dir+"/lists", ""); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// open returns a session with a tree's settings and the indexes in a directory.
func (d *Driver) open(ctx context.Context, tree host.Tree, lists string) (*session, error) {
	dir, done, err := d.store.Scratch(ctx, "work")
	if err != nil {
		return nil, err
	}
	s := &session{Driver: d, dir: dir, close: done, online: true, lists: lists}
	var files []string
	for _, name := range []string{"apt.conf", "sources.list", "preferences", "trusted.gpg", "auth.conf"} {
		files = append(files, "/etc/apt/"+name, "/etc/apt/"+name+".d/")
	}
	s.preferences, err = tree.Text(ctx, "/etc/apt/preferences")
	err = errors.Join(err, driver.Settings{Tree: tree, Root: dir, Reference: references}.Copy(ctx, files...), s.configure(lists, "sources.bin"))
	if err != nil {
		done()
		return nil, err
	}
	return s, nil
}

func (s *session) configure(lists, cache string) (err error) {
	for _, dir := range []string{"lists/partial", "cache/archives/partial", "etc/apt/apt.conf.d", "etc/apt/sources.list.d", "etc/apt/preferences.d"} {
		err = errors.Join(err, os.MkdirAll(s.dir+"/"+dir, 0o700))
	}
	return errors.Join(err, s.write("status", ""), s.pin(nil),
		s.write("defaults", fmt.Sprintf(defaults, s.dir)), s.write("overrides", fmt.Sprintf(overrides, s.dir, lists, cache)))
}

func (s *session) write(name, text string) error {
	return os.WriteFile(s.dir+"/"+name, []byte(text), 0o600)
}

// pin makes some versions the candidates. The first pin that matches counts, so these beat the machine's.
func (s *session) pin(pins []pin) error {
	var text strings.Builder
	for _, p := range pins {
		for _, epoch := range []string{"", "0:"} {
			fmt.Fprintf(&text, "Package: %s\nPin: version %s\nPin-Priority: %d\n\n", p.packages, epoch+p.version, p.priority)
		}
	}
	return s.write("preferences", text.String()+s.preferences)
}

type pin struct {
	packages, version string
	priority          int
}

// apt downgrades a package only for a priority above 1000.
const (
	preferred = 999
	forced    = 1001
)

func (s *session) command(program string, args ...string) driver.Command {
	return driver.Command{Name: program, Args: append([]string{"-c", s.dir + "/overrides"}, args...), Env: []string{"APT_CONFIG=" + s.dir + "/defaults"}}
}

// run speaks of the machine's files where apt speaks of their copies.
func (s *session) run(ctx context.Context, c driver.Command) (driver.Output, error) {
	out, err := c.Run(ctx)
	if err != nil && ctx.Err() == nil {
		err = errors.New(strings.NewReplacer(s.dir+"/referenced", "", s.dir, "").Replace(err.Error()))
	}
	return out, err
}

// update reads the indexes anew. Only the machine's own sources say which of the stored indexes are no longer needed.
func (s *session) update(ctx context.Context, clean bool) error {
	if err := os.MkdirAll(s.lists+"/partial", 0o700); err != nil {
		return err
	}
	return driver.Refresh(ctx, func(ctx context.Context) error {
		_, err := s.run(ctx, s.command("apt-get", "update", "-o", fmt.Sprint("APT::Get::List-Cleanup=", clean)))
		return err
	})
}

// setting returns the value of one of apt's settings, or the values of a list.
func (s *session) setting(ctx context.Context, name string) ([]string, error) {
	out, err := s.run(ctx, s.command("apt-config", "dump", "--no-empty", "--format", "%v%n", name))
	return lines(out.Out), err
}

// step is a line of apt's simulation.
type step struct {
	// action is Inst, Conf or Remv.
	action, name, version string
}

var stepLine = regexp.MustCompile(`(?m)^(Inst|Conf|Remv) (\S+)(?: \[[^\]]*\])?(?: \((\S+))?`)

func (s *session) parseSteps(out string) (steps []step) {
	for _, parts := range stepLine.FindAllStringSubmatch(out, -1) {
		name := s.short(parts[2])
		steps = append(steps, step{parts[1], name, s.plain(name, parts[3])})
	}
	return steps
}

// simulate returns what apt-get would do to a machine that had some packages.
func (s *session) simulate(ctx context.Context, from status, args ...string) ([]step, error) {
	if err := s.write("status", from.String()); err != nil {
		return nil, err
	}
	out, err := s.run(ctx, s.command("apt-get", append([]string{"--simulate"}, args...)...))
	if _, unmet, found := strings.Cut(out.Out, "unmet dependencies:"); err != nil && found {
		err = driver.Refusal{Reason: fmt.Errorf("the packages' dependencies cannot be met: %s", driver.Brief(unmet)), Unmet: true}
	} else if err != nil && strings.Contains(out.Err, "held packages") {
		err = driver.Refusal{Reason: err}
	}
	return s.parseSteps(out.Out), err
}

// show returns the repositories' stanzas of some versions, each given as by spec.
func (s *session) show(ctx context.Context, specs []string) (status, error) {
	shown := status{}
	if specs == nil {
		return shown, nil
	}
	out, err := s.run(ctx, s.command("apt-cache", append([]string{"show"}, specs...)...))
	for _, p := range parseStanzas(out.Out) {
		name := s.nameOf(p)
		p = p.with("Version", s.plain(name, p.get("Version")))
		if slices.Contains(specs, s.spec(name, p.get("Version"))) && shown[name].get("Filename") == "" {
			shown[name] = p
		}
	}
	return shown, err
}

// plain spells a version that apt has named as dpkg will.
func (s *session) plain(name, version string) string {
	version, zero := strings.CutPrefix(version, "0:")
	if zero {
		if s.zeroEpoch == nil {
			s.zeroEpoch = map[[2]string]bool{}
		}
		s.zeroEpoch[[2]string{name, version}] = true
	}
	return version
}

// spec names one version of one package to apt.
func (s *session) spec(name, version string) string {
	if s.zeroEpoch[[2]string{name, version}] {
		version = "0:" + version
	}
	return s.full(name) + "=" + version
}
