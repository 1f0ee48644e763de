package accounts

import (
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

var ann = user{host.Owner{UID: 1500, GID: 1500}, "ann", "/home/ann"}

func TestPlaces(t *testing.T) {
	const shared, ignition = "/home/ann/" + defaultFile, "/home/ann/" + ignitionFile
	for output, want := range map[string][]string{
		"authorizedkeysfile .ssh/authorized_keys .ssh/authorized_keys2":                              {shared, shared + "2"},
		"authorizedkeysfile .ssh/authorized_keys .ssh/authorized_keys.d/*":                           {ignition, shared},
		"authorizedkeysfile %h/.ssh/authorized_keys.d/ignition":                                      {ignition},
		"authorizedkeysfile .ssh/authorized_keys\nauthorizedkeyscommand /usr/libexec/ssh-key-dir %u": {ignition, shared},
		"authorizedkeysfile none\nauthorizedkeyscommand /usr/bin/sss_ssh_authorizedkeys":             nil,
		"authorizedkeysfile /keys/%u /keys/%U/%%u":                                                   {"/keys/ann", "/keys/1500/%u"},
		"authorizedkeysfile /keys/everyone /keys/%%u /keys/hers /keys/%u/*":                          {"/keys/hers"},
		"authorizedkeysfile .ssh/authorized_keys\npubkeyauthentication no":                           nil,
	} {
		places, err := parseSSHD(output).places(ann, func() (sshdConfig, error) {
			return parseSSHD("authorizedkeysfile /keys/everyone /keys/%%u"), nil
		})
		var got []string
		for _, at := range places {
			got = append(got, at.Path)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gave %q, %v; want %q", output, got, err, want)
		}
	}
}

func TestOthersKeysStayByteForByte(t *testing.T) {
	at := ann.place(defaultFile)
	for _, theirs := range []string{"", "\n", "no end", "a\r\n\n# b\n\xff", "one\n", "bob's lockstep-managed:bob\n"} {
		text := theirs
		for _, keys := range []string{"one\ntwo", "# a comment\ntwo", ""} {
			text = at.merge(text, "ann", keys)
			if got, rest := at.split(text, "ann"); got != keys || rest != theirs {
				t.Errorf("%q with %q became %q", theirs, keys, text)
			}
		}
	}
	if got := ann.place(ignitionFile).merge("old\n", "ann", "one\ntwo"); got != "one\ntwo\n" {
		t.Errorf("Ignition's file became %q", got)
	}
}

func TestCandidates(t *testing.T) {
	defs := variables("# UID_MIN 1\nUID_MIN\t10\nUID_MAX 13\nSYS_UID_MIN 7\nGID_MIN 20\nGID_MAX=21\n")
	taken := map[string]bool{"": true, "11": true, "65534": true}
	for _, c := range []struct {
		group, system bool
		want          string
	}{{false, false, "5 12 13 10 11"}, {false, true, "5 9 8 7"}, {true, false, "5 20 21"}} {
		if got := strings.Join(slices.Collect(candidates(defs, c.group, c.system, taken, []string{"5"})), " "); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestValidate(t *testing.T) {
	for name, settings := range map[string]host.Settings{
		"-r": nil, "": nil, "a,host=b": nil, "..": nil,
		"member": {host.Member("--root"): host.Yes}, "primary": {host.PrimaryGroup: "-o"}, "hash": {host.PasswordHash: "$secret\nroot:"},
	} {
		if err := validate(host.Account{Name: name}, settings); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v", name, err)
		}
	}
}
