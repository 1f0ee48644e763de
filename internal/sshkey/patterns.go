package sshkey

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// MaxFile is the size of the largest file of keys that is read. It is room for thousands of keys.
const MaxFile = 4 << 20

// Patterns name files of keys, as AuthorizedKeysFile does.
type Patterns []string

// Usual returns the files that sshd reads by default, and the fragments that it reads on CoreOS.
func Usual() Patterns {
	return Patterns{".ssh/authorized_keys", ".ssh/authorized_keys2", ".ssh/authorized_keys.d/*"}
}

var (
	setting  = regexp.MustCompile(`^\s*"?(\w+)"?(?:\s*=\s*|\s+)(.*)`)
	argument = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\\.|[^\s"'])+`)
	quoting  = regexp.MustCompile(`"([^"]*)"|'([^']*)'|\\([ "'\\])`)
)

// Arguments returns all that a keyword is given anywhere in a file of sshd's config. It pays no heed to Match, since no one can
// tell from where a key's holder will connect.
func Arguments(config, keyword string) (all []string) {
	for line := range strings.Lines(config) {
		parts := setting.FindStringSubmatch(line)
		if parts == nil || !strings.EqualFold(parts[1], keyword) {
			continue
		}
		for _, word := range argument.FindAllString(parts[2], -1) {
			if word[0] == '#' {
				break
			}
			all = append(all, quoting.ReplaceAllString(word, "$1$2$3"))
		}
	}
	return all
}

// With adds the patterns in a file of sshd's config.
func (p Patterns) With(config string) Patterns {
	for _, pattern := range Arguments(config, "AuthorizedKeysFile") {
		if pattern = strings.TrimPrefix(pattern, "~/"); !strings.EqualFold(pattern, "none") && !slices.Contains(p, pattern) {
			p = append(slices.Clip(p), pattern)
		}
	}
	return p
}

// Expand returns the path, or the glob, that sshd makes of a pattern for a user.
func Expand(pattern, user, home string, uid uint32) string {
	name := strings.NewReplacer("%%", "%", "%h", home, "%u", user, "%U", strconv.FormatUint(uint64(uid), 10)).Replace(pattern)
	if path.IsAbs(name) {
		return name
	}
	return "/" + strings.Trim(home, "/") + "/" + name // It is not cleaned, since a link may come before "..".
}

// Personal says whether a pattern names a file for each user, and not one for all.
func Personal(pattern string) bool {
	return !path.IsAbs(pattern) || strings.Contains(strings.ReplaceAll(pattern, "%%", ""), "%")
}

// AnyUser turns a pattern's tokens for a user's name and id into a glob.
var AnyUser = strings.NewReplacer("%%", "%", "%u", "*", "%U", "[0-9]*")

// Match says whether a path would hold the keys of some user, wherever that user's home is.
func (p Patterns) Match(file string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool {
		if _, below, inHome := strings.Cut(pattern, "%h/"); inHome {
			pattern = below
		}
		glob, tail := path.Clean(AnyUser.Replace(pattern)), file
		if !path.IsAbs(glob) {
			names := strings.Split(file, "/")
			tail = strings.Join(names[max(len(names)-1-strings.Count(glob, "/"), 0):], "/")
		}
		matches, _ := path.Match(glob, tail)
		return matches || glob == tail
	})
}

// WithSpec adds the patterns in a spec's own config for sshd. Read returns a blob's text, or nothing if that is not to be had.
func (p Patterns) WithSpec(spec *pb.MachineSpec, read func(*pb.Blob) string) Patterns {
	for _, f := range spec.GetFiles() {
		if strings.HasPrefix(f.GetPath(), "/etc/ssh/sshd_config") {
			p = p.With(Text(f, read))
		}
	}
	return p
}

// Files returns the files of a spec that hold keys.
func (p Patterns) Files(spec *pb.MachineSpec) (files []*pb.File) {
	for _, f := range spec.GetFiles() {
		if p.Match(f.GetPath()) {
			files = append(files, f)
		}
	}
	return files
}

// Text returns what a spec writes to a file, less any part that is too large for a file of keys.
func Text(f *pb.File, read func(*pb.Blob) string) string {
	var text strings.Builder
	for _, part := range append([]*pb.Blob{f.GetContents()}, f.GetAppends()...) {
		if part.GetSize() > 0 && part.GetSize() <= MaxFile {
			text.WriteString(read(part))
		}
	}
	return text.String()
}
