package pubkey

import (
	"strings"
	"testing"
)

const (
	blob        = "AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
	line        = "ssh-ed25519 " + blob + " ann"
	fingerprint = "SHA256:kmYcvdi2GkPeWxB6XLjrZB8JHsy2Hm8luHMFp9GMvqk"
)

func TestKeysAreReadAsPeopleSaveThem(t *testing.T) {
	for _, c := range []struct{ arg, file string }{
		{fingerprint, ""}, {" " + fingerprint + "=\n", ""}, {line, ""},
		{"-", "\ufeff# keys\r\n\r\nno-pty " + line + "\xe9\r\n\ufeff" + line},
		{"-", "\xff\xfe" + strings.Join(strings.Split(line+"\r\n", ""), "\x00") + "\x00"},
		{"-", "---- BEGIN SSH2 PUBLIC KEY ----\r\nComment: \"a\\\r\nb\"\r\n" + blob[:40] + "\r\n" + blob[40:] + "\r\n---- END SSH2 PUBLIC KEY ----\r\n"},
		{"-", fingerprint + " ann\n"},
	} {
		if keys, err := Read([]string{c.arg}, strings.NewReader(c.file)); err != nil || len(keys) != 1 || keys[0].GetFingerprint() != fingerprint {
			t.Errorf("%q with %q: %v, %v", c.arg, c.file, keys, err)
		}
	}
}

func TestWhatIsNoPublicKeyIsRefusedAndNotQuoted(t *testing.T) {
	const private = "-----BEGIN OPENSSH PRIVATE KEY-----\nhidden\n-----END OPENSSH PRIVATE KEY-----\n"
	for _, c := range []struct{ arg, file, says string }{
		{"-", line + "\n" + private, "private key"}, {private, "", "argument 1: this is a private key"},
		{"-", "PuTTY-User-Key-File-3: ssh-rsa\nhidden", "private key"},
		{"-", line + "\nhidden\n", "line 2"}, {"-", line[:50], "line 1"}, {"-", "# hidden\n", "no public key"},
		{fingerprint[:40], "", "43 characters"}, {"MD5:" + strings.Repeat("ab:", 15) + "ab", "", "MD5"},
		{"ann.pub", "", "no such file"}, {".", "", "is a directory"},
	} {
		_, err := Read([]string{c.arg}, strings.NewReader(c.file))
		if err == nil || !strings.Contains(err.Error(), c.says) || strings.Contains(err.Error(), "hidden") {
			t.Errorf("%q with %q: %v", c.arg, c.file, err)
		}
	}
}
