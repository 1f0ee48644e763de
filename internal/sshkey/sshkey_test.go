package sshkey

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"math/big"
	"slices"
	"testing"

	"golang.org/x/crypto/ssh"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestEverySpellingThatSSHDTakesIsTheSameKey(t *testing.T) {
	private := must(rsa.GenerateKey(rand.Reader, 2048))
	key := must(ssh.NewPublicKey(&private.PublicKey))
	encode := base64.StdEncoding.EncodeToString
	respelt := func(name string, zeros int) string {
		return encode(ssh.Marshal(struct {
			Name string
			E    []byte
			N    *big.Int
		}{name, append(make([]byte, zeros), 1, 0, 1), private.N}))
	}
	certificate := &ssh.Certificate{Key: key, CertType: ssh.UserCert, ValidPrincipals: []string{"ann"}}
	if err := certificate.SignCert(rand.Reader, must(ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, 32))))); err != nil {
		t.Fatal(err)
	}
	blob := encode(key.Marshal())
	for line, isKey := range map[string]bool{
		"ssh-rsa " + blob:                                        true,
		" \tssh-rsa\t" + blob + "  a comment\r\n":                true,
		`command="a \" ssh-rsa AAAA b",no-pty  ssh-rsa ` + blob:  true,
		"cert-authority ssh-rsa " + blob:                         true,
		"rsa-sha2-512 " + blob:                                   true,
		"ssh-rsa " + blob + "\x00junk":                           true,
		"ssh-rsa " + blob[:8] + "\v" + blob[8:]:                  true,
		"ssh-rsa " + respelt("ssh-rsa", 3):                       true,
		"ssh-rsa " + respelt("rsa-sha2-256", 0):                  true,
		string(ssh.MarshalAuthorizedKey(certificate)):            true,
		"# ssh-rsa " + blob:                                      false,
		"ssh-rsa AAAA ssh-rsa " + blob:                           false,
		`command="echo ssh-rsa ` + blob + ` x" ssh-ed25519 AAAA`: false,
		`command="unended ssh-rsa ` + blob:                       false,
	} {
		if got := Parse(line).Fingerprint == ssh.FingerprintSHA256(key); got != isKey {
			t.Errorf("%.60q is the key: %t", line, got)
		}
	}
}

func TestPatternsComeFromAnywhereInSSHDsConfig(t *testing.T) {
	patterns := Patterns{}.With("#AuthorizedKeysFile /no\nauthorizedkeysfile none\nMatch User a\n\tAuthorizedKeysFile = \"/a b/%u\" %h/k # /no\r\n")
	if !slices.Equal(patterns, Patterns{"/a b/%u", "%h/k"}) {
		t.Fatalf("got %q", patterns)
	}
	for file, want := range map[string]bool{"/a b/ann": true, "/var/home/ann/k": true, "/a b/ann/x": false, "/home/ann/kk": false} {
		if patterns.Match(file) != want {
			t.Errorf("%s holds keys: %t", file, !want)
		}
	}
}
