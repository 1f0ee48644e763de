package accounts

import "testing"

// Whatever a key file holds, Lockstep's keys can be found in it again, and the other lines stay as they are.
func FuzzKeyFile(f *testing.F) {
	f.Add("ssh-rsa A\r\nssh-rsa B" + mark("ada") + "\n# no end")
	f.Fuzz(func(t *testing.T, text string) {
		const keys = "ssh-ed25519 C\nssh-ed25519 D"
		p := place{"/home/ada/.ssh/authorized_keys", "/home/ada"}
		_, before := p.split(text, "ada")
		if got, after := p.split(p.merge(text, "ada", keys), "ada"); got != keys || after != before {
			t.Fatalf("got %q and %q, want %q and %q", got, after, keys, before)
		}
	})
}
