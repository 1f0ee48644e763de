package resource

import (
	"context"
	"errors"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	unitfile "github.com/coreos/go-systemd/v22/unit"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const (
	kubeletUnit = "kubelet.service"
	kubeletDir  = "/etc/kubernetes/kubelet.conf.d"
	// kubeletDropin is the file that the renderer makes of a KubeletConfig.
	kubeletDropin = kubeletDir + "/50-kubeletconfig.conf"
	kubeletFlag   = "--config-dir=" + kubeletDir
)

var (
	configDirFlag = regexp.MustCompile(`--config-dir[=\s\\"']+([^\s\\"']+)`)
	quotedWord    = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\S)+`)
	assignment    = regexp.MustCompile(`(?m)^[ \t]*(\w+)=((?:"[^"]*"|'[^']*'|\\\n|.)*)`)
	comment       = regexp.MustCompile(`(?m)^[ \t]*[#;].*`)
	unquote       = strings.NewReplacer(`"`, "", `'`, "")
)

// vetKubelet refuses a KubeletConfig that would cost a reboot and have no effect, and a removal of its folder that
// would keep the kubelet from starting. A KubeletConfig that is on the machine already, and never had an effect, holds
// up no other change.
func (p *planner) vetKubelet(ctx context.Context) error {
	dropin, _ := p.follow(kubeletDropin)
	dir, folder := p.follow(kubeletDir)
	if p.Ledger.Paths[dropin].Want == nil {
		if folder.Kind == host.Absent && p.changes(dir) && p.kubeletReads(ctx) {
			return errors.New("the kubelet has " + kubeletFlag + ", and does not start without that folder; " +
				"name the folder under storage.directories, or take the flag out")
		}
		return nil
	}
	_, unit := p.findUnit(kubeletUnit)
	switch {
	case unit == missing && p.AssumedUnit != "", p.kubeletReads(ctx):
	case p.OS != nil:
		p.note("the KubeletConfig has an effect only if the new OS starts its kubelet with " + kubeletFlag)
	case !p.changes(dropin) && !p.Disk().kubeletReads(ctx):
		p.note("the KubeletConfig has no effect until the kubelet is started with " + kubeletFlag)
	case unit == missing || unit == masked:
		return errors.New("a KubeletConfig would have no effect, because this machine has no " + kubeletUnit +
			"; install one that has " + kubeletFlag + ", or keep the KubeletConfig from this pool")
	default:
		return errors.New("the kubelet would ignore the KubeletConfig; add " + kubeletFlag + " to the flags of " +
			kubeletUnit + ", by hand or in a config of the same apply")
	}
	return nil
}

// kubeletReads says whether the kubelet's unit gives it the folder of drop-ins. Of several such flags the last counts.
func (v *View) kubeletReads(ctx context.Context) bool {
	settings := v.serviceSettings(ctx, kubeletUnit)
	env := v.environment(ctx, settings)
	expand := func(text string) string { return os.Expand(text, func(name string) string { return env[name] }) }
	command := expand(strings.Join(settings["ExecStart"], " "))
	if words := strings.Fields(command); len(words) == 0 { // A drop-in may come before its package does.
		command = expand("$KUBELET_EXTRA_ARGS")
	} else if path.Base(words[0]) != "kubelet" && !configDirFlag.MatchString(command) {
		if script, _ := v.Text(ctx, words[0]); strings.HasPrefix(script, "#!") {
			script = comment.ReplaceAllString(script, "")
			command = script + " " + expand(script)
		}
	}
	flags := configDirFlag.FindAllStringSubmatch(command, -1)
	if flags == nil {
		return false
	}
	given, _ := v.follow(path.Clean(flags[len(flags)-1][1]))
	ours, _ := v.follow(kubeletDir)
	return given == ours
}

// serviceSettings returns the [Service] section of a unit with its drop-ins. A file that cannot be read sets nothing.
func (v *View) serviceSettings(ctx context.Context, name string) map[string][]string {
	settings, sources := map[string][]string{}, v.fragments(unitDirs, ".conf", name+".d")
	if file, state := v.findUnit(name); state == present {
		sources = slices.Insert(sources, 0, file)
	} else if state == alias {
		sources = slices.Insert(sources, 0, path.Join(unitDir, name))
	}
	for _, source := range sources {
		text, _ := v.Text(ctx, source)
		options, _ := unitfile.DeserializeOptions(strings.NewReader(text))
		for _, option := range options {
			if option.Section == "Service" && option.Value == "" {
				delete(settings, option.Name)
			} else if option.Section == "Service" {
				settings[option.Name] = append(settings[option.Name], option.Value)
			}
		}
	}
	return settings
}

// environment returns a service's variables. As in systemd, those of its files win.
func (v *View) environment(ctx context.Context, settings map[string][]string) map[string]string {
	env := map[string]string{}
	for _, word := range quotedWord.FindAllString(strings.Join(settings["Environment"], " "), -1) {
		name, value, _ := strings.Cut(unquote.Replace(word), "=")
		env[name] = value
	}
	for _, file := range settings["EnvironmentFile"] {
		text, _ := v.Text(ctx, strings.TrimPrefix(file, "-"))
		for _, match := range assignment.FindAllStringSubmatch(text, -1) {
			env[match[1]] = match[2]
		}
	}
	return env
}
