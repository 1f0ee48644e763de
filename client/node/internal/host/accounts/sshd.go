package accounts

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
)

const (
	// nobody is a name that no Match block is likely to be about.
	nobody = "lockstep-no-such-user"
	// connection describes a client that no Match block is likely to be about. Nothing connects: sshd only compares it, and
	// fails if a block tests something that is left out.
	connection = ",host=client.invalid,addr=192.0.2.1,laddr=192.0.2.2,rdomain=none,lport="
)

var missingDirectory = regexp.MustCompile(`Missing privilege separation directory: (/(?:var/)?run/\S+)`)

// sshdConfig is what sshd -T prints: the first value of each keyword, in lower case.
type sshdConfig map[string]string

func parseSSHD(text string) sshdConfig {
	s := sshdConfig{}
	for line := range strings.Lines(text) {
		keyword, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if keyword = strings.ToLower(keyword); s[keyword] == "" {
			s[keyword] = value
		}
	}
	return s
}

// askSSHD returns the settings for a user on sshd's first port, from a config file or else the installed one.
func (a accounts) askSSHD(ctx context.Context, name, config string) (sshdConfig, error) {
	if !tool.Has("sshd") {
		return sshdConfig{"authorizedkeysfile": defaultFile, "usepam": "yes"}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout) // Match Group looks the user up.
	defer cancel()
	args, port := []string{"-T"}, "22"
	if config != "" {
		args = append(args, "-f", config)
	}
	// sshd -T also checks that sshd could start, which it cannot before its service has been prepared.
	sshd := tool.Command{Name: "sshd"}
	var hostKey []byte
	for tries := 0; ; tries++ {
		sshd.Args, sshd.Stdin = slices.Concat(args, []string{"-C", "user=" + name + connection + port}), bytes.NewReader(hostKey)
		out, err := sshd.Run(ctx)
		s := parseSSHD(string(out))
		switch {
		case tries == 3, err == nil && (s["port"] == port || s["port"] == ""):
			return s, err
		case err == nil:
			port = s["port"]
		case missingDirectory.MatchString(err.Error()) && a.onlyLook:
			sshd.AsReader, err = true, nil // sshd needs the directory only as root.
		case missingDirectory.MatchString(err.Error()):
			dir := missingDirectory.FindStringSubmatch(err.Error())[1]
			if err = os.MkdirAll(dir, 0o755); err == nil {
				err = tool.Relabel(ctx, dir)
			}
		case strings.Contains(err.Error(), "no hostkeys available"):
			args = append(args, "-h", "/proc/self/fd/0")
			hostKey, err = throwawayKey()
		}
		if err != nil {
			return nil, err
		}
	}
}

// throwawayKey returns a host key that never serves a connection.
func throwawayKey() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), err
}

// places lists the files that sshd reads for this user alone, the best first. others gives the settings for other users.
func (s sshdConfig) places(u user, others func() (sshdConfig, error)) ([]place, error) {
	if s["pubkeyauthentication"] == "no" {
		return nil, nil
	}
	var places []place
	ignition := u.place(ignitionFile)
	if command, _, _ := strings.Cut(s["authorizedkeyscommand"], " "); path.Base(command) == "ssh-key-dir" {
		places = append(places, ignition)
	}
	expand := strings.NewReplacer("%%", "%", "%h", u.home, "%u", u.name, "%U", idText(u.UID))
	for pattern := range strings.FieldsSeq(s["authorizedkeysfile"]) {
		at, tokens := u.place(expand.Replace(pattern)), strings.ReplaceAll(pattern, "%%", "")
		if matches, _ := path.Match(at.Path, ignition.Path); matches && (!path.IsAbs(pattern) || strings.Contains(tokens, "%")) {
			places = slices.Insert(places, 0, ignition)
			continue
		}
		if strings.EqualFold(pattern, "none") || strings.ContainsAny(pattern, "*?[") {
			continue
		}
		if path.IsAbs(pattern) && !strings.Contains(tokens, "%") {
			// A key in a file that sshd reads for everyone would open every account.
			general, err := others()
			if err != nil {
				return nil, err
			} else if slices.Contains(strings.Fields(general["authorizedkeysfile"]), pattern) {
				continue
			}
		}
		places = append(places, at)
	}
	return places, nil
}

// explain says why there are no places.
func (s sshdConfig) explain() string {
	if s["pubkeyauthentication"] == "no" {
		return "PubkeyAuthentication is no"
	}
	files := cmp.Or(s["authorizedkeysfile"], "none") // Later releases print nothing for that.
	return fmt.Sprintf("AuthorizedKeysFile is %q, which names no file for this user alone", files)
}
