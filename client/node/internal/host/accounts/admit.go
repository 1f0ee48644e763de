package accounts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

const (
	// maxIncludeDepth is sshd's own limit, and maxName is that of shadow-utils.
	maxIncludeDepth = 16
	maxName         = 32
)

func absolute(p string) bool { return p == "" || path.IsAbs(p) }

func (a accounts) Admit(ctx context.Context, p host.Proposal) (keysFile string, err error) {
	if err := validate(p.Account, p.Settings); err != nil {
		return "", err
	}
	found, err := find(ctx, p.Account)
	if err != nil {
		return "", err
	}
	edits, regroups := p.Settings == nil, found.row == nil
	for setting := range p.Settings {
		_, membership := setting.Membership()
		edits = edits || !membership && setting != host.Keys && setting != host.Exclusive
		regroups = regroups || membership || setting == host.PrimaryGroup
	}
	switch {
	case edits && found.row != nil && !found.local:
		return "", errors.New("it comes with the OS image or from a directory service, so a config can set only a user's keys and groups")
	case (edits || regroups) && !tool.Has("useradd"):
		return "", errors.New("this machine has no useradd; install shadow-utils, which Debian calls passwd")
	case found.row == nil && p.Settings != nil && (len(p.Name) > maxName || strings.Trim(p.Name, "0123456789") == ""):
		return "", fmt.Errorf("a new name may have at most %d bytes, and not only digits", maxName)
	case !absolute(p.Settings[host.Home]) || !absolute(strings.TrimPrefix(p.Settings[host.Shell], "*")):
		return "", errors.New("its home and its shell must be absolute paths")
	case !p.HasKeys:
		return "", nil
	}
	u, err := proposedUser(ctx, found, p.Settings)
	if err != nil {
		return "", err
	}
	return a.admitKeys(ctx, u, p, regroups)
}

func proposedUser(ctx context.Context, found entry, settings host.Settings) (u user, err error) {
	u = user{name: found.Name, Owner: host.Owner{UID: math.MaxUint32}} // A new user owns nothing yet.
	if found.row != nil {
		if u, err = userOf(found.row); err != nil {
			return u, err
		}
	} else if uid, err := passwd.ParseID(settings[host.ID]); err == nil {
		u.UID = uid
	}
	if home, given := settings[host.Home]; given || found.row == nil {
		defaults, err := userDefaults(ctx, found.Name)
		u.home = cmp.Or(home, defaults[host.Home])
		return u, err
	}
	return u, nil
}

// admitKeys asks sshd about the config that it will have after the update. What cannot be foreseen is let through, since a
// block would be for good, and the update's own check still rolls it back.
func (a accounts) admitKeys(ctx context.Context, u user, p host.Proposal, regroups bool) (string, error) {
	r, err := a.recall(p.Account)
	if err != nil {
		return "", err
	}
	if r.Home != "" && r.Home == u.home { // The user is coming back, and the home will be handed over.
		if _, info, err := a.statHome(u.home); err == nil && info.Kind == host.Directory {
			u.UID = info.UID
		}
	}
	draft := sshdDraft{dir: filepath.Join(a.state, "accounts-sshd"), pending: p.SSHFiles}
	if err := errors.Join(os.RemoveAll(draft.dir), os.Mkdir(draft.dir, 0o700)); err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(draft.dir) }()
	config, err := draft.add(host.SSHDir+"/sshd_config", 0)
	if err != nil {
		return "", err
	}
	if !draft.differs {
		config = ""
	} else if err := tool.LabelLike(ctx, "/etc", draft.dir); err != nil { // Even sshd -T is confined.
		return "", err
	}
	d, err := a.locate(ctx, u, r, config)
	_, keysChange := p.Settings[host.Keys]
	switch {
	case err != nil:
		return "", err
	case d.unknown != nil && !draft.differs && keysChange && len(r.Places) == 0:
		return "", fmt.Errorf("sshd cannot say where it reads keys; mend its config: %w", d.unknown)
	case d.unknown != nil, regroups && draft.byGroup:
		return "", nil
	case d.unread != nil:
		return "", d.unread
	}
	return a.resolve(d.Path)
}

// sshdDraft is a copy of sshd's config as an update would leave it.
type sshdDraft struct {
	dir     string
	pending map[string]string
	copies  int
	// differs says whether the update changes any of it, and byGroup whether a Match block tests a user's groups.
	differs, byGroup bool
}

// add copies a file and all that it includes, and returns the name of the copy.
func (d *sshdDraft) add(file string, depth int) (name string, err error) {
	text, pending := d.pending[file]
	if d.differs = d.differs || pending; !pending {
		if text, err = disk.ReadText(file); err != nil {
			return "", err
		}
	}
	var b strings.Builder
	for line := range strings.Lines(text) {
		words := strings.Fields(strings.NewReplacer("=", " ", `"`, "").Replace(line))
		is := func(keyword string) func(string) bool {
			return func(word string) bool { return strings.EqualFold(word, keyword) }
		}
		d.byGroup = d.byGroup || len(words) > 0 && is("Match")(words[0]) && slices.ContainsFunc(words, is("Group"))
		if len(words) == 0 || !is("Include")(words[0]) || depth == maxIncludeDepth {
			b.WriteString(line)
			continue
		}
		for _, included := range d.glob(words[1:]) {
			copied, err := d.add(included, depth+1)
			if err != nil {
				return "", err
			}
			fmt.Fprintf(&b, "Include %q\n", copied)
		}
	}
	d.copies++
	name = filepath.Join(d.dir, strconv.Itoa(d.copies))
	return name, os.WriteFile(name, []byte(b.String()), 0o600)
}

// glob lists the files that patterns will match, in sshd's order.
func (d *sshdDraft) glob(patterns []string) (files []string) {
	for _, pattern := range patterns {
		if strings.HasPrefix(pattern, "#") {
			break
		}
		if !path.IsAbs(pattern) {
			pattern = path.Join(host.SSHDir, pattern)
		}
		matches, _ := filepath.Glob(pattern) // A bad pattern matches nothing.
		matches = slices.DeleteFunc(slices.AppendSeq(matches, maps.Keys(d.pending)), func(file string) bool {
			matched, _ := path.Match(pattern, file)
			return !matched || strings.HasPrefix(path.Base(file), ".") && !strings.HasPrefix(path.Base(pattern), ".")
		})
		slices.Sort(matches)
		files = append(files, slices.Compact(matches)...)
	}
	return files
}
