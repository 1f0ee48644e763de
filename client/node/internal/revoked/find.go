package revoked

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
)

const (
	// maxNames bounds the directory that a user can make every sweep list.
	maxNames = 20_000
	// walkers is how many homes are looked at together, so that one on a dead mount does not hold up the others.
	walkers = 16
)

// account is a user, or what is left of one.
type account struct {
	name, home string
	uid        uint32
}

func (a account) expand(pattern string) string { return sshkey.Expand(pattern, a.name, a.home, a.uid) }

// keyFile is a regular file from which sshd reads keys.
type keyFile struct {
	// users are those whose own file it is.
	users []account
	// foreignLink is set if the file is reached only through a user's link, and is not that user's to change.
	foreignLink string
}

// search is one look for the machine's files of keys. It goes by sshd's config files and not by `sshd -T`, which answers for one
// user and one client at a time, and only while the config is sound.
type search struct {
	*Filter
	tree  *host.Files
	stats sync.Map
	// stop cuts the search short when it is closed. What has been found by then is not to be relied on.
	stop <-chan struct{}

	lock     sync.Mutex
	accounts []account
	found    map[string]*keyFile // by final path
	// failures say where a file may have been missed.
	failures []error
}

func (f *Filter) search(tree *host.Files, stop <-chan struct{}) *search {
	return &search{Filter: f, tree: tree, stop: stop, found: map[string]*keyFile{}}
}

func (s *search) fail(err error) {
	s.lock.Lock()
	defer s.lock.Unlock()
	if err != nil {
		s.failures = append(s.failures, err)
	}
}

func (s *search) stat(p string) (host.Info, error) {
	if p == "/" {
		return host.Info{Kind: host.Directory, Mode: 0o755}, nil
	}
	look, _ := s.stats.LoadOrStore(p, sync.OnceValues(func() (host.Info, error) {
		if above, err := s.stat(path.Dir(p)); err != nil || above.Kind != host.Directory {
			return host.Info{}, err
		}
		select {
		case <-s.stop:
			return host.Info{}, nil
		default:
			return s.tree.Stat(p)
		}
	}))
	return look.(func() (host.Info, error))()
}

// examined returns every path that the search has asked about.
func (s *search) examined() (paths []string) {
	for p := range s.stats.Range {
		paths = append(paths, p.(string))
	}
	return paths
}

// follow returns what a name leads to through every link, as it does for sshd. Links that form a loop lead to nothing.
func (s *search) follow(name string) (final string, info host.Info) {
	final, err := host.Resolve(name, true, func(p string) (host.Info, error) {
		info, err := s.stat(p)
		s.fail(err)
		return host.Info{Kind: info.Kind, Target: info.Target}, err // Every link then seems to be root's.
	})
	if err == nil {
		info, _ = s.stat(final) // Resolve has looked at it.
	}
	return final, info
}

// glob returns the names that a pattern stands for. They need not exist.
func (s *search) glob(pattern string) (names []string) {
	if !strings.ContainsAny(pattern, "*?[") {
		return []string{pattern}
	}
	cut := strings.LastIndexByte(pattern, '/')
	last := pattern[cut+1:]
	for _, dir := range s.glob(pattern[:cut]) {
		names = append(names, dir+"/"+last) // An older sshd takes the pattern for a name.
		final, info := s.follow(dir + "/")
		if info.Kind != host.Directory || final == "/" || !strings.ContainsAny(last, "*?[") {
			continue
		}
		for _, name := range s.list(final) {
			if matches, _ := path.Match(last, name); matches && name != last && !strings.HasPrefix(name, host.ScratchPrefix) {
				names = append(names, dir+"/"+name)
			}
		}
	}
	return names
}

func (s *search) list(dir string) []string {
	file, err := s.tree.Open(dir)
	if err != nil {
		s.fail(err)
		return nil
	}
	defer func() { _ = file.Close() }()
	names, err := file.Readdirnames(maxNames + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		s.fail(err)
	} else if len(names) > maxNames {
		s.fail(fmt.Errorf("%s is not read to its end, because it has more than %d entries", dir, maxNames))
	}
	return names
}

// read returns the text of the file that a name leads to, and none for anything else.
func (s *search) read(name string) string {
	final, info := s.follow(name)
	if info.Kind != host.File {
		return ""
	}
	text, err := s.text(final)
	s.fail(err)
	return text
}

// readSSHD returns the patterns in all of sshd's config, with those that are known already.
func (s *search) readSSHD() sshkey.Patterns {
	const maxConfigs = 1000
	queue := []string{"sshd_config*", "sshd_config.d/*.conf", "/usr/etc/ssh/sshd_config"}
	var all strings.Builder
	for i := 0; i < len(queue) && i < maxConfigs; i++ {
		pattern := queue[i]
		if !path.IsAbs(pattern) {
			pattern = host.SSHDir + "/" + pattern
		}
		for _, name := range s.glob(pattern) {
			text := s.read(name)
			all.WriteString(text + "\n")
			for _, included := range sshkey.Arguments(text, "Include") {
				if !slices.Contains(queue, included) {
					queue = append(queue, included)
				}
			}
		}
	}
	denyLists := map[string]bool{}
	for _, name := range sshkey.Arguments(all.String(), "RevokedKeys") {
		final, _ := s.follow(name)
		denyLists[final] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.patterns, s.denyLists = s.patterns.With(all.String()), denyLists
	return s.patterns
}

// readAccounts adds the users in the machine's files and in the given rows of its directory service.
func (s *search) readAccounts(directory string) {
	known, homes := map[account]bool{}, map[string]bool{}
	for _, a := range s.accounts {
		known[a] = true
	}
	for row := range strings.Lines(s.read(passwd.Users) + "\n" + s.read("/usr/lib/passwd") + "\n" + directory) {
		columns := strings.Split(strings.TrimSpace(row), ":")
		if len(columns) <= passwd.Home {
			continue
		}
		uid, _ := strconv.ParseUint(columns[passwd.ID], 10, 32) // The home counts all the same.
		if a := (account{columns[passwd.Name], columns[passwd.Home], uint32(uid)}); !known[a] {
			s.accounts, known[a], homes[a.home] = append(s.accounts, a), true, true
		}
	}
	// A directory service may not list its users, and the home of a deleted user may get its user back.
	for _, home := range s.glob("/home/*") {
		if homes[home] {
			continue
		}
		if _, info := s.follow(home); info.Kind == host.Directory {
			s.accounts = append(s.accounts, account{path.Base(home), home, info.UID})
		}
	}
}

// find looks at every place from which sshd may read a key.
func (s *search) find() {
	s.mu.Lock()
	directory := s.listed.rows
	s.mu.Unlock()
	patterns := s.readSSHD()
	s.readAccounts(directory)
	var group errgroup.Group
	group.SetLimit(walkers)
	for _, a := range s.accounts {
		group.Go(func() error {
			for _, pattern := range patterns {
				if sshkey.Personal(pattern) {
					s.add(a.expand(pattern), &a)
				}
			}
			return nil
		})
	}
	for _, pattern := range patterns {
		if path.IsAbs(pattern) && !strings.Contains(pattern, "%h") {
			s.add(sshkey.AnyUser.Replace(pattern), nil)
		}
	}
	_ = group.Wait() // Failures are in the search.
	s.mu.Lock()
	defer s.mu.Unlock()
	for p := range s.denyLists {
		delete(s.found, p)
	}
}

// add notes the files that a glob stands for, as those of a user if one is given.
func (s *search) add(glob string, user *account) {
	for _, name := range s.glob(glob) {
		final, info := s.follow(name)
		if info.Kind != host.File { // sshd reads no pipe and no device.
			continue
		}
		_, err := host.Resolve(name, true, s.stat)
		foreign := errors.Is(err, host.ErrUntrusted) && (user == nil || !s.owns(*user, final, info))
		s.lock.Lock()
		file := cmp.Or(s.found[final], &keyFile{foreignLink: name})
		if s.found[final] = file; !foreign {
			file.foreignLink = ""
			if user != nil {
				file.users = append(file.users, *user)
			}
		}
		s.lock.Unlock()
	}
}

// owns says whether a user could rewrite a file without root's help, as one in their own dotfiles.
func (s *search) owns(user account, final string, info host.Info) bool {
	home, above := s.follow("/" + user.home)
	return user.uid != 0 && info.UID == user.uid || above.UID == user.uid && host.Within(final, home)
}
