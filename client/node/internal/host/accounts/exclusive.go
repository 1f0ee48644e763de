package accounts

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
)

// keyFiles lists the files from which sshd takes keys for this user alone, or would under its usual settings.
func (a accounts) keyFiles(ctx context.Context, u user) []place {
	all := []place{u.place(defaultFile), u.place(defaultFile + "2")}
	if s, err := a.askSSHD(ctx, u.name, ""); err == nil { // Keys must be revocable whatever state sshd is in.
		places, _ := s.places(u, func() (sshdConfig, error) { return a.askSSHD(ctx, nobody, "") })
		all = append(all, places...)
	}
	fragments := path.Dir(u.place(ignitionFile).Path)
	if dir, err := a.resolve(fragments); err == nil {
		names, _ := a.files.List(dir) // Most users have no such directory.
		for _, name := range names {
			all = append(all, u.place(path.Join(fragments, name)))
		}
	}
	all = slices.DeleteFunc(all, place.whole)
	slices.SortFunc(all, func(a, b place) int { return strings.Compare(a.Path, b.Path) })
	return slices.Compact(all)
}

// splitForeign parts a file's lines into the keys that Lockstep did not set for any user, and all the rest.
func splitForeign(text string, records map[string]*record) (foreign []string, rest string) {
	for line := range strings.Lines(text) {
		key := strings.TrimSpace(line)
		ours := slices.ContainsFunc(slices.Collect(maps.Values(records)), func(r *record) bool {
			set, marked := strings.CutSuffix(key, mark(r.Name))
			return marked && slices.Contains(strings.Split(r.Keys, "\n"), set)
		})
		if key == "" || key[0] == '#' || ours {
			rest += line
		} else {
			foreign = append(foreign, strings.ToValidUTF8(key, "?"))
		}
	}
	return foreign, rest
}

// eachForeign calls do for each file that has keys which Lockstep did not set.
func (a accounts) eachForeign(ctx context.Context, u user, do func(at place, f keyFile, foreign []string, rest string) error) error {
	records, err := readRecords(a.state)
	if err != nil {
		return err
	}
	for _, at := range a.keyFiles(ctx, u) {
		f, err := a.examine(u, at)
		if foreign, rest := splitForeign(f.text, records); err == nil && (len(foreign) > 0 || f.planted != "") {
			err = do(at, f, foreign, rest)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// setExclusive takes a user's other keys out of their files and keeps them in the record, or puts them back.
func (a accounts) setExclusive(ctx context.Context, r *record, exclusive bool) error {
	_, u, err := findUser(ctx, r.Account)
	if err != nil {
		return err
	}
	if !exclusive {
		return a.returnKeys(ctx, u, r)
	}
	if r.Exclusive = true; r.SetAside == nil {
		r.SetAside = map[string][]string{}
	}
	err = a.eachForeign(ctx, u, func(at place, f keyFile, foreign []string, rest string) error {
		if f.planted != "" { // sshd may follow a link that Lockstep does not.
			return a.clearWay(f, at)
		}
		r.SetAside[at.Path] = appendMissing(r.SetAside[at.Path], foreign)
		if err := r.save(); err != nil {
			return err
		}
		return a.writeKeyFile(ctx, u, f, rest)
	})
	return errors.Join(err, r.save())
}

func (a accounts) returnKeys(ctx context.Context, u user, r *record) error {
	for _, file := range slices.Sorted(maps.Keys(r.SetAside)) {
		f, err := a.examine(u, u.place(file))
		if err != nil {
			return err
		}
		if f.planted != "" || f.unreachable != nil {
			continue // They stay in the record, and must not hold up a rollback.
		}
		lines := strings.FieldsFunc(f.text, func(r rune) bool { return r == '\n' })
		if err := a.writeKeyFile(ctx, u, f, strings.Join(appendMissing(lines, r.SetAside[file]), "\n")+"\n"); err != nil {
			return err
		}
		delete(r.SetAside, file)
	}
	r.Exclusive = false
	return r.save()
}

func (a accounts) ForgetKeys(_ context.Context, user string, keys sshkey.Set) error {
	r, err := a.recall(host.Account{Name: user})
	if err != nil {
		return err
	}
	for file, lines := range r.SetAside {
		if r.SetAside[file] = slices.DeleteFunc(lines, keys.Has); len(r.SetAside[file]) == 0 {
			delete(r.SetAside, file)
		}
	}
	return r.save()
}

func appendMissing(lines, more []string) []string {
	for _, line := range more {
		if !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines
}
