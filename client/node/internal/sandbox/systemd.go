package sandbox

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

// vendorDir is where the sandbox pretends that every unit without a file is shipped, wanted by multi-user.target.
const vendorDir = "/usr/lib/systemd/system"

type systemd struct{ sandbox }

// install returns a unit's file and the links that it asks for.
func (s systemd) install(name string) (file string, links []string, err error) {
	names := []string{name}
	prefix, instance, templated := strings.Cut(strings.TrimSuffix(name, path.Ext(name)), "@")
	if instance != "" {
		names = append(names, prefix+"@"+path.Ext(name))
	}
	file, text := path.Join(vendorDir, names[len(names)-1]), "[Install]\nWantedBy=multi-user.target\n"
	for _, candidate := range names {
		own, err := s.read(path.Join(disruption.UnitDir, candidate))
		if err != nil {
			return "", nil, err
		}
		if own != "" {
			file, text = path.Join(disruption.UnitDir, candidate), own
			break
		}
	}
	options, err := unit.DeserializeOptions(strings.NewReader(text))
	var dirs []string
	for _, option := range options {
		suffix, links := map[string]string{"WantedBy": ".wants", "RequiredBy": ".requires"}[option.Name]
		switch {
		case option.Section != "Install":
		case option.Name == "DefaultInstance" && templated && instance == "":
			instance, name = option.Value, prefix+"@"+option.Value+path.Ext(name)
		case links:
			for target := range strings.FieldsSeq(option.Value) {
				dirs = append(dirs, target+suffix)
			}
		}
	}
	for _, dir := range dirs {
		if !strings.Contains(dir+name, "/") && (!templated || instance != "") {
			links = append(links, path.Join(disruption.UnitDir, dir, name))
		}
	}
	return file, links, err
}

// links returns the links to a unit that are there. For a template, they are those of its instances.
func (s systemd) links(name string) ([]string, error) {
	prefix, suffix, _ := strings.Cut(name, "@")
	template := strings.HasPrefix(suffix, ".") && suffix == path.Ext(name)
	dirs, err := s.files.List(disruption.UnitDir)
	if err != nil {
		return nil, err
	}
	var found []string
	for _, dir := range dirs {
		if ext := path.Ext(dir); ext != ".wants" && ext != ".requires" {
			continue
		}
		links, err := s.files.List(path.Join(disruption.UnitDir, dir))
		if err != nil {
			return nil, err
		}
		for _, link := range links {
			if link == name || template && strings.HasPrefix(link, prefix+"@") && strings.HasSuffix(link, suffix) {
				found = append(found, path.Join(disruption.UnitDir, dir, link))
			}
		}
	}
	return found, nil
}

func (s systemd) Enablement(_ context.Context, name string) (host.Enablement, error) {
	if links, err := s.links(name); err != nil || len(links) > 0 {
		return host.Enabled, err
	}
	if _, wanted, err := s.install(name); err != nil || len(wanted) == 0 {
		return host.Static, err
	}
	return host.Disabled, nil
}

func (s systemd) Enable(_ context.Context, name string) error {
	file, links, err := s.install(name)
	if err != nil {
		return err
	}
	for _, link := range links {
		if err := s.mkdirAll(path.Dir(link)); err != nil {
			return err
		}
		s.files.Tidy(link)
		if err := s.files.Symlink(link, host.Info{Target: file}); err != nil {
			return err
		}
	}
	return s.log("enable " + name)
}

func (s systemd) Disable(_ context.Context, name string) error {
	links, err := s.links(name)
	if err != nil {
		return err
	}
	for _, link := range links {
		if err := s.files.Remove(link); err != nil {
			return err
		}
		s.files.Tidy(link)
		_ = s.files.Remove(path.Dir(link)) // As systemctl does, if it is empty now.
	}
	return s.log("disable " + name)
}

// Preset enables nothing, as on Fedora.
func (systemd) Preset(context.Context, string) error { return nil }

func (s systemd) Trouble(_ context.Context, name string) (string, error) {
	if failed, err := s.read(failedFile); err != nil || !slices.Contains(strings.Fields(failed), name) {
		return "", err
	}
	return host.Failed, nil
}

func (s systemd) Active(ctx context.Context, name string) (bool, error) {
	trouble, err := s.Trouble(ctx, name)
	return trouble == "", err
}

func (systemd) Unit(context.Context, string) (host.Unit, error) { return host.Unit{}, nil }

func (systemd) Instances(context.Context, string) ([]string, error) { return nil, nil }

func (systemd) Running(context.Context) ([]string, error)      { return nil, nil }
func (systemd) Settle(context.Context, string) error           { return nil }
func (systemd) Booting(context.Context) (bool, error)          { return false, nil }
func (s systemd) Start(_ context.Context, name string) error   { return s.log("start " + name) }
func (s systemd) Stop(_ context.Context, name string) error    { return s.log("stop " + name) }
func (s systemd) DaemonReload(context.Context) error           { return s.log("daemon-reload") }
func (s systemd) Reload(_ context.Context, name string) error  { return s.log("reload " + name) }
func (s systemd) Restart(_ context.Context, name string) error { return s.log("restart " + name) }
