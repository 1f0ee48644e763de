package resource

import (
	"context"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// open returns a file's contents. A file of SSH keys reads as if no key were revoked.
func (m Machine) open(path string) (io.ReadCloser, error) {
	if !m.Files.Keys().Covers(path) {
		return m.Files.Open(path)
	}
	var file io.ReadCloser
	text, err := m.Files.Keys().Read(path, host.WithoutLateLines, func() (string, error) {
		opened, err := m.Files.Open(path)
		if err != nil {
			return "", err
		}
		file = opened
		head, err := io.ReadAll(io.LimitReader(file, sshkey.MaxFile))
		return string(head), err
	})
	if err != nil {
		if file != nil {
			_ = file.Close()
		}
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(strings.NewReader(text), file), file}, nil
}

// keysIn returns the contents that an entry gives a path, if that is a file of SSH keys.
func (m Machine) keysIn(ctx context.Context, path string, e Entry) (text string, ok bool) {
	if e.Kind != host.File || e.Digest == "" || !m.Files.Keys().Covers(path) || m.Blobs.Size(e.Digest) > sshkey.MaxFile {
		return "", false
	}
	data, err := m.settings(ctx, e.Digest)
	return string(data), err == nil
}

// putBack is Files.PutBack, but brings back no revoked key.
func (m Machine) putBack(path string) error {
	if m.Files.Keys().Covers(path) {
		return m.Files.Keys().PutBack(path)
	}
	return m.Files.PutBack(path)
}

// onlyRevoked says whether a change is to nothing but the lines of revoked keys, as after a first boot that left those out.
func (p *planner) onlyRevoked(ctx context.Context, c PathChange) bool {
	before, ok1 := p.keysIn(ctx, c.Path, c.Before)
	after, ok2 := p.keysIn(ctx, c.Path, c.After)
	keys := p.Files.Keys()
	return ok1 && ok2 && before != after && keys.Strip(before) == keys.Strip(after) &&
		c.Before.Mode == c.After.Mode && c.Before.Owner == c.After.Owner
}

func namedKeys(spec *pb.MachineSpec, patterns sshkey.Patterns, read func(*pb.Blob) string) host.NamedKeys {
	named := host.NamedKeys{Users: map[string]sshkey.Set{}, Files: map[string]sshkey.Set{}}
	for _, user := range spec.GetUsers() {
		named.Users[user.GetName()] = sshkey.In(strings.Join(user.GetSshAuthorizedKeys(), "\n"))
	}
	for _, file := range patterns.Files(spec) {
		if file.GetContents() != nil || len(file.GetAppends()) > 0 {
			named.Files[file.GetPath()] = sshkey.In(sshkey.Text(file, read))
		}
	}
	return named
}

// planDrop notes the keys that both configs name, if the target lacks one that the machine's config has.
func (p *planner) planDrop(ctx context.Context) {
	read := func(b *pb.Blob) string {
		data, _ := p.settings(ctx, b.GetDigest()) // The target's are on the disk. Of the old config's, what is lost names no key.
		return string(data)
	}
	patterns := p.Files.Keys().Patterns().WithSpec(p.Kept, read).WithSpec(p.want.Spec, read)
	before, after := namedKeys(p.Kept, patterns, read), namedKeys(p.want.Spec, patterns, read)
	p.keys, p.keyPatterns = []host.NamedKeys{before, after}, patterns
	lacks := func(before, after map[string]sshkey.Set) bool {
		for name, keys := range before {
			if slices.ContainsFunc(slices.Collect(maps.Keys(keys)), func(key string) bool { return !after[name][key] }) {
				return true
			}
		}
		return false
	}
	if !lacks(before.Users, after.Users) && !lacks(before.Files, after.Files) {
		return
	}
	for _, user := range slices.Sorted(maps.Keys(before.Users)) {
		if found, _ := p.Machine.Accounts.Find(ctx, host.Account{Name: user}); found.Name != "" { // The accounts' plan has any error.
			before.Accounts = append(before.Accounts, found)
		}
	}
	p.Keys = &Swap[host.NamedKeys]{before, after}
}

// withoutNamedKeys takes the keys that either config names out of the original of a file of keys, so that giving the file back
// does not give back a key that has been dropped by then.
func (p *planner) withoutNamedKeys(ctx context.Context, name, final string, w desired.Path, original Entry) (Entry, error) {
	text, ok := p.keysIn(ctx, final, original)
	if !ok || w.Shared() {
		return original, nil
	}
	stripped := text
	for _, named := range p.keys {
		stripped = named.Files[name].Strip(stripped)
		for user, keys := range named.Users {
			if p.holdsKeysOf(ctx, user, final) {
				stripped = keys.Strip(stripped)
			}
		}
	}
	var err error
	if stripped != text {
		original.Digest, err = p.Blobs.Put(func(out io.Writer) error {
			_, err := io.WriteString(out, stripped)
			return err
		})
	}
	return original, err
}

// holdsKeysOf says whether a final path is one of a user's own files of keys.
func (p *planner) holdsKeysOf(ctx context.Context, user, final string) bool {
	found, _ := p.Machine.Accounts.Find(ctx, host.Account{Name: user}) // The accounts' plan has any error.
	return found.Name != "" && slices.ContainsFunc(p.keyPatterns, func(pattern string) bool {
		glob, err := p.Resolve(sshkey.Expand(pattern, user, found.Home, found.ID), true)
		matches, _ := path.Match(glob, final)
		return err == nil && matches && sshkey.Personal(pattern)
	})
}

// DropKeys takes out every other copy of the keys that a plan drops. No rollback undoes that, so it is for a plan that is kept.
func (m Machine) DropKeys(ctx context.Context, p *Plan) error {
	if p.Keys == nil {
		return nil
	}
	dropped, err := m.Files.Keys().Drop(ctx, p.Keys.Before, p.Keys.After)
	for _, user := range slices.Sorted(maps.Keys(dropped)) {
		if err == nil {
			err = m.Accounts.ForgetKeys(ctx, user, dropped[user])
		}
	}
	return err
}
