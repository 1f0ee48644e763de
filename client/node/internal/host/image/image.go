package image

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/grub"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// Loader implements host.Loader.
type Loader struct {
	// Name is the program that updates the booted deployment, unless a config asks for what bootc cannot do.
	Name  string
	root  string
	units Units
}

// New returns the loader of a root, or nil if ostree did not boot it.
func New(root string, units Units) *Loader {
	if _, err := os.Stat(filepath.Join(root, "run/ostree-booted")); err != nil {
		return nil
	}
	return &Loader{Name: string(bootedProgram(root)), root: root, units: units}
}

// notes is what Lockstep knows of deployments. It is in /var, which they all share, and has the journal's format.
type notes struct {
	// Manager, From, To and System are those of the change that is under way.
	Manager program     `json:"manager,omitempty"`
	From    *noted      `json:"from,omitempty"`
	To      *noted      `json:"to,omitempty"`
	System  host.System `json:"system,omitzero"`
	// ExtensionsImages are by deployment, since no manager records them.
	ExtensionsImages map[string]string `json:"extensionsImages,omitempty"`
}

// noted is a deployment as its manager reported it.
type noted struct {
	ID string `json:"id"`
	host.Deployment
}

func (l *Loader) notesFile() string {
	return filepath.Join(l.root, "var/lib/lockstep/deployments.json")
}

func (l *Loader) load() (n notes, err error) {
	err = disk.ReadJSON(l.notesFile(), &n)
	if n.Manager == "" && n.To != nil && rpmOSTreeProgram.installed() {
		n.Manager = rpmOSTreeProgram // The daemons that did not note it used rpm-ostree wherever it was.
	}
	return n, err
}

func (l *Loader) save(n notes) error {
	data, err := json.MarshalIndent(n, "", "  ")
	if err != nil {
		return err
	}
	return disk.Write(l.notesFile(), data, 0o600)
}

// survey returns the notes, the deployments, and the booted one.
func (l *Loader) survey(ctx context.Context) (n notes, all []deployment, booted deployment, err error) {
	if n, err = l.load(); err == nil {
		all, err = l.manager().deployments(ctx)
	}
	for i := range all {
		if all[i].ExtensionsImage = n.ExtensionsImages[all[i].id]; all[i].booted {
			booted = all[i]
		}
	}
	if err == nil && !booted.booted {
		err = errors.New("no deployment is listed as booted")
	}
	return n, all, booted, err
}

// Booted asks the manager, unless it has said already what the two deployments of a change are.
func (l *Loader) Booted(ctx context.Context) (host.Deployment, error) {
	if n, err := l.load(); err == nil && n.To != nil {
		dir, _ := bootedDir(l.root) // Without it, neither is known to be booted.
		for _, known := range []*noted{n.From, n.To} {
			if known.ID == filepath.Base(dir) {
				return known.Deployment, nil
			}
		}
	}
	_, _, booted, err := l.survey(ctx)
	return booted.Deployment, err
}

// Spell implements host.Loader.
func (*Loader) Spell(argument string) (string, error) { return grub.SpellPlain(argument) }

// CanFallBack implements host.Loader.
func (l *Loader) CanFallBack(context.Context) error {
	dir := grub.Find(l.root)
	if dir == "" {
		return errors.New("this machine does not boot with GRUB")
	}
	return dir.CanFallBack()
}

// Pull implements host.Loader.
func (l *Loader) Pull(ctx context.Context, s host.System) error {
	if _, _, err := bootEntries(l.root); err != nil || s.OS == nil {
		return err
	}
	if err := l.checkRoom(); err != nil {
		return err
	}
	chosen, notBootc := l.programFor(s.OS)
	m := chosen.manager(l.root)
	mayLose := notBootc != "" || chosen == bootcProgram && s.Arguments != nil
	if mayLose { // A blocked node looks again every few seconds, and need not ask the registry to be refused again.
		if err := checkNothingLost(ctx, m, s, notBootc); errors.Is(err, errImageArguments) || errors.Is(err, errBoundImages) {
			return err
		}
	}
	if err := l.checkSignatures(ctx, s); err != nil {
		return err
	}
	if err := m.pull(ctx, *s.OS); err != nil || !mayLose {
		return err
	}
	return checkNothingLost(ctx, m, s, notBootc)
}

// Stage does nothing if the system is staged already.
func (l *Loader) Stage(ctx context.Context, s host.System) error {
	n, all, booted, err := l.survey(ctx)
	if err != nil || all[0].staged && n.To != nil && n.To.ID == all[0].id && sameSystem(n.System, s) {
		return err
	}
	chosen := n.Manager
	if !sameSystem(n.System, s) || chosen == "" {
		chosen, _ = l.programFor(s.OS)
	}
	// Ids are used again, so a deployment that is left half made must not pass for the noted one.
	if err := l.save(notes{Manager: chosen, System: s, ExtensionsImages: n.ExtensionsImages}); err != nil {
		return err
	}
	if s.OS != nil {
		if err := l.stopUpdaters(ctx); err != nil {
			return err
		}
	}
	if err := l.stage(ctx, s, l.fallback() != ""); err != nil {
		return err
	}
	if all, err = l.manager().deployments(ctx); err != nil {
		return err
	}
	staged := all[0]
	if staged.ExtensionsImage = booted.ExtensionsImage; s.OS != nil {
		staged.ExtensionsImage = s.OS.ExtensionsImage
	}
	if !staged.staged || s.OS != nil && !staged.Equal(*s.OS) {
		return fmt.Errorf("%s did not stage what it was asked to, and has %s first", chosen, staged.Deployment)
	}
	if s.OS != nil && turnsEtcTransient(l.root, staged.id) {
		return errTransientImage
	}
	images := map[string]string{staged.id: staged.ExtensionsImage}
	for _, d := range all[1:] {
		images[d.id] = n.ExtensionsImages[d.id]
	}
	maps.DeleteFunc(images, func(_, image string) bool { return image == "" })
	from, to := &noted{booted.id, booted.Deployment}, &noted{staged.id, staged.Deployment}
	return l.save(notes{Manager: chosen, From: from, To: to, System: s, ExtensionsImages: images})
}

func sameSystem(a, b host.System) bool {
	first, _ := json.Marshal(a) // It has only strings. As JSON, an empty list is the same as none.
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}

func (l *Loader) stage(ctx context.Context, s host.System, trial bool) error {
	var arguments []string
	// A rollback leaves the trial's own out. Its entry then differs from the failed one, so ostree writes the entries anew.
	if s.Arguments != nil || l.fallback() != "" {
		entries, booted, err := bootEntries(l.root)
		if err != nil {
			return err
		}
		if arguments = entries[booted].arguments; s.Arguments != nil {
			arguments = s.Arguments.Onto(arguments)
		}
		if trial {
			arguments = host.ForTrial(arguments, true)
		}
	}
	if err := l.manager().discard(ctx); err != nil {
		return err
	}
	err := l.manager().stage(ctx, s.OS, arguments)
	if errors.Is(err, errMixedArguments) && s.Arguments == nil { // The image's own arguments matter more than the trial's.
		return l.manager().stage(ctx, s.OS, nil)
	}
	return err
}

// fallback returns GRUB's directory, if the machine has one that can boot an entry just once.
func (l *Loader) fallback() grub.Dir {
	if dir := grub.Find(l.root); dir != "" && dir.CanFallBack() == nil {
		return dir
	}
	return ""
}

// Discard implements host.Loader.
func (l *Loader) Discard(ctx context.Context) error {
	if err := l.manager().discard(ctx); err != nil {
		return err
	}
	return l.finish(ctx)
}

// finish ends a change, once the first deployment is the one to boot.
func (l *Loader) finish(ctx context.Context) error {
	if dir := grub.Find(l.root); dir != "" {
		if err := dir.Clear(); err != nil {
			return err
		}
	}
	if err := l.resumeUpdaters(ctx); err != nil {
		return err
	}
	n, err := l.load()
	if err != nil || n.To == nil && n.Manager == "" {
		return err
	}
	return l.save(notes{ExtensionsImages: n.ExtensionsImages})
}

// Try stages again if need be, since a power cut loses what was staged.
func (l *Loader) Try(ctx context.Context, s host.System) error {
	if err := l.Stage(ctx, s); err != nil {
		return err
	}
	if dir := l.fallback(); dir != "" {
		if err := l.dropOthers(ctx, dir, 1); err != nil {
			return err
		}
		if err := dir.TryNextFirst(); err != nil {
			return err
		}
	} else if err := l.makeRoom(ctx); err != nil {
		return err
	}
	return l.manager().unlock(ctx)
}

// dropOthers removes the deployments that the next update would remove. That update then changes the number of entries, so
// ostree writes them anew however alike the images are, and GRUB can tell that it has. Meanwhile GRUB keeps to the booted
// deployment. Staged counts the staged deployments, which ostree numbers first.
func (l *Loader) dropOthers(ctx context.Context, dir grub.Dir, staged int) error {
	for {
		entries, booted, err := bootEntries(l.root)
		other := slices.IndexFunc(entries, func(e bootEntry) bool { return !e.outlastsUpdate(entries[booted]) })
		if other >= 0 || booted > 0 {
			err = dir.BootUntilRewritten(booted)
		}
		if err != nil || other < 0 {
			return err
		}
		if _, err := tool.Run(ctx, "ostree", "admin", "undeploy", strconv.Itoa(staged+other)); err != nil {
			return err
		}
	}
}

// FellBack says whether the new deployment became the first, and another booted all the same.
func (l *Loader) FellBack(context.Context) (bool, error) {
	n, err := l.load()
	if err != nil || n.To == nil {
		return false, err
	}
	entries, booted, err := bootEntries(l.root)
	return err == nil && booted > 0 && entries[0].id == n.To.ID, err
}

// Stay gives the new deployment another trial. For the old one, it leaves the fallback on only if that chose this boot.
func (l *Loader) Stay(context.Context) error {
	n, unread := l.load()
	entries, booted, err := bootEntries(l.root)
	switch dir := l.fallback(); {
	case err != nil || unread != nil || booted > 0 || dir == "":
		return errors.Join(err, unread)
	case n.To != nil && n.To.ID == entries[0].id:
		return dir.TryFirst()
	default:
		return dir.Clear()
	}
}

// Keep leaves the old deployment where it is, for whoever wants to go back by hand.
func (l *Loader) Keep(ctx context.Context, _ host.System) error {
	// A spent trial that GRUB still finds boots the old deployment. If this fails, the notes must be there for the rollback.
	if dir := l.fallback(); dir != "" {
		if err := errors.Join(dir.Clear(), dir.Flush()); err != nil {
			return err
		}
	}
	return l.finish(ctx)
}

// Revert implements host.Loader.
func (l *Loader) Revert(ctx context.Context, s host.System) error {
	err := l.revert(ctx, s)
	if dir := l.fallback(); err != nil && ctx.Err() == nil && dir != "" {
		// The manager may be what is broken in the new OS. GRUB goes back without it, and the old OS does the rest.
		entries, booted, unread := bootEntries(l.root)
		n, _ := l.load()
		if spent, _ := dir.Spent(); spent && unread == nil && booted == 0 && len(entries) > 1 && n.From != nil && entries[1].id == n.From.ID {
			return nil
		}
	}
	return err
}

func (l *Loader) revert(ctx context.Context, s host.System) error {
	if err := l.manager().discard(ctx); err != nil {
		return err
	}
	n, all, booted, err := l.survey(ctx)
	if err != nil {
		return err
	}
	dir := l.fallback()
	if n.To == nil || booted.id != n.To.ID && (booted.id == n.From.ID || isSystem(l.root, booted, s)) { // The old system runs.
		if all[0].id != booted.id && dir != "" {
			err = l.dropOthers(ctx, dir, 0)
		}
		if err == nil && all[0].id != booted.id {
			err = l.manager().prefer(ctx, booted.id)
		}
		if err != nil {
			return err
		}
		return l.finish(ctx)
	}
	if err = errNoRollback; slices.ContainsFunc(all, func(d deployment) bool { return d.id == n.From.ID }) {
		err = l.manager().prefer(ctx, n.From.ID)
	}
	if errors.Is(err, errNoRollback) {
		if err = l.stage(ctx, s, false); err == nil {
			err = l.manager().unlock(ctx)
		}
		// The new OS may be unable to finish the deployment at shutdown, and the old one is still there.
		if err == nil && dir != "" && len(all) > 1 && all[0].booted && all[1].id == n.From.ID {
			return dir.BootUntilRewritten(1)
		}
	}
	if err == nil && dir != "" {
		err = dir.Clear()
	}
	return err
}

func isSystem(root string, d deployment, s host.System) bool {
	if s.OS != nil {
		if d.ExtensionsImage = s.OS.ExtensionsImage; !d.Equal(*s.OS) {
			return false
		}
	}
	entries, booted, err := bootEntries(root)
	return err == nil && (s.Arguments == nil || s.Arguments.MadeIn(entries[booted].arguments))
}
