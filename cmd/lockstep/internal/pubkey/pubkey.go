// Package pubkey reads the SSH keys that a command line names. Its errors never quote a file, which may be a private key.
package pubkey

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var (
	private = regexp.MustCompile(`PRIVATE KEY( BLOCK)? ?----|PuTTY-User-Key-File`)
	md5     = regexp.MustCompile(`^(?i:MD5:)?([[:xdigit:]]{2}:){15}[[:xdigit:]]{2}$`)
	// exported is the form of RFC 4716, which PuTTY saves: headers, whose lines may be continued, and then base64.
	exported = regexp.MustCompile(`(?m)^---- BEGIN SSH2 PUBLIC KEY ----\n(?:.*:(?:.*\\\n)*.*\n)*([A-Za-z0-9+/=\n]+)---- END SSH2 PUBLIC KEY ----`)

	errPrivate = errors.New("this is a private key, and it was sent nowhere; give its .pub file, or the fingerprint that `ssh-keygen -l` prints")
)

// Read returns, each once, the keys that the arguments name. An argument is a fingerprint, a public key, a file of those, or "-".
func Read(args []string, stdin io.Reader) (keys []*pb.PublicKey, err error) {
	seen := sshkey.Set{}
	for i, arg := range args {
		found, err := readArgument(arg, stdin)
		if err != nil {
			if strings.ContainsAny(arg, "\r\n") || private.MatchString(arg) || len(arg) > 200 {
				arg = fmt.Sprint("argument ", i+1)
			}
			return nil, fmt.Errorf("%s: %w", arg, err)
		}
		for _, key := range found {
			if !seen[key.GetFingerprint()] {
				keys, seen[key.GetFingerprint()] = append(keys, key), true
			}
		}
	}
	return keys, nil
}

func readArgument(arg string, stdin io.Reader) ([]*pb.PublicKey, error) {
	switch {
	case private.MatchString(arg):
		return nil, errPrivate
	case md5.MatchString(arg):
		return nil, errors.New("this is an MD5 fingerprint; give the one that `ssh-keygen -l -E sha256 -f FILE` prints")
	case isFingerprint(arg), sshkey.Parse(arg).Sound:
		return parse(arg)
	case arg != "-":
		file, err := os.Open(arg)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, errors.New("there is no such file; give a public key's file, or its SHA256: fingerprint")
		} else if err != nil {
			return nil, errors.Unwrap(err)
		}
		defer func() { _ = file.Close() }()
		stdin = file
	}
	data, err := io.ReadAll(io.LimitReader(stdin, sshkey.MaxFile+1))
	if err != nil {
		return nil, err
	} else if len(data) > sshkey.MaxFile {
		return nil, fmt.Errorf("it is larger than %d MiB, and so no file of public keys", sshkey.MaxFile>>20)
	}
	data, _ = text.Decode(data) // A comment may be in any encoding.
	return parse(string(data))
}

func isFingerprint(s string) bool {
	return strings.HasPrefix(strings.ToUpper(strings.TrimSpace(s)), sshkey.Prefix)
}

func parse(all string) (keys []*pb.PublicKey, err error) {
	if private.MatchString(all) {
		return nil, errPrivate
	}
	all = exported.ReplaceAllStringFunc(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(all), func(block string) string {
		blob, _ := base64.StdEncoding.DecodeString(exported.FindStringSubmatch(block)[1]) // What is damaged is refused below.
		// The blob names its own type, and the empty lines keep the numbers of later ones right.
		return "ssh-key " + base64.StdEncoding.EncodeToString(blob) + strings.Repeat("\n", strings.Count(block, "\n"))
	})
	for i, line := range strings.Split(all, "\n") {
		line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")) // Files that were joined each bring their mark.
		key := sshkey.Parse(line)
		switch {
		case line == "", line[0] == '#':
			continue
		case isFingerprint(line):
			if key.Fingerprint, err = sshkey.ParseFingerprint(strings.Fields(line)[0]); err != nil {
				return nil, err
			}
		case !key.Sound:
			return nil, fmt.Errorf("line %d is not a whole public key; a key is one line, such as `ssh-ed25519 AAAA… ann@laptop`", i+1)
		}
		keys = append(keys, &pb.PublicKey{Fingerprint: key.Fingerprint, Comment: text.Clip(strings.ToValidUTF8(key.Comment, "?"), 200)})
	}
	if len(keys) == 0 {
		return nil, errors.New("it has no public key")
	}
	return keys, nil
}
