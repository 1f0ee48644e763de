package apt

import (
	"fmt"
	"strings"
	"testing"
)

func amd64() *session { return &session{Driver: &Driver{native: func() string { return "amd64" }}} }

func TestStanzaIsWrittenBackAsItWas(t *testing.T) {
	const text = "Package: a\nConffiles:\n /etc/a b 0123\n /etc/old 4567 obsolete\nDescription: one\n two\n .\n   three: four\n"
	s := parseStanza(text)
	if s.String() != text || s.with("Conffiles", s.raw("conffiles")).String() != text {
		t.Errorf("got %q", s)
	}
	if got := fmt.Sprint(parseConffiles(s.raw("Conffiles"))); got != "[{/etc/a b false} {/etc/old true}]" {
		t.Error(got)
	}
}

func TestOnlyADirectConflictDisplaces(t *testing.T) {
	old := parseStanza("Package: old\nVersion: 2\nProvides: role, api (= 5)\nConflicts: enemy")
	for fields, want := range map[string]bool{
		"Conflicts: other, old":          true,
		"Conflicts: role":                true,
		"Conflicts: role (<< 9)":         false,
		"Conflicts: api (>= 5)":          true,
		"Conflicts: old (<< 2)":          false,
		"Conflicts: old:any (<= 2)":      true,
		"Breaks: old":                    false,
		"Breaks: old\nReplaces: old":     true,
		"Provides: enemy":                true,
		"Depends: old\nConflicts: older": false,
	} {
		if got := parseStanza("Package: new\nVersion: 1\n" + fields).displaces(old); got != want {
			t.Errorf("%q: %v", fields, got)
		}
	}
}

func TestSteps(t *testing.T) {
	got := fmt.Sprint(amd64().parseSteps(`Reading package lists...
Remv old [1] [base:amd64 ]
Inst libc6:i386 [2.36-9] (2.36-10 Debian-Security:12/stable-security [i386]) []
Inst g++ (4:12.2.0-3 Debian:12.1/stable [amd64])
Conf g++ (4:12.2.0-3 Debian:12.1/stable [amd64])
`))
	if want := "[{Remv old } {Inst libc6:i386 2.36-10} {Inst g++ 4:12.2.0-3} {Conf g++ 4:12.2.0-3}]"; got != want {
		t.Error(got)
	}
}

func TestUpgradesOnUbuntu(t *testing.T) {
	security := parseSources(`Package files:
 100 /var/lib/dpkg/status
     release a=now
 500 http://mirror.example/ubuntu noble-security/main amd64 Packages
     release v=24.04,o=Ubuntu,a=noble-security,n=noble,l=Ubuntu,c=main,b=amd64
     origin mirror.example
 500 http://mirror.example/ubuntu noble-updates/main amd64 Packages
     release v=24.04,o=Ubuntu,a=noble-updates,n=noble,l=Ubuntu,c=main,b=amd64
`)
	entry := func(name, candidate string, versions ...string) string {
		text := name + ":\n  Installed: 1\n  Candidate: " + candidate + "\n  Version table:\n"
		for _, version := range versions {
			version, suite, _ := strings.Cut(version, "@")
			text += "     " + version + "\n        500 http://mirror.example/ubuntu noble-" + suite + "/main amd64 Packages\n"
		}
		return text + " *** 1 100\n        100 /var/lib/dpkg/status\n"
	}
	policies := amd64().parsePolicies(entry("plain", "2", "2 500@updates")+
		entry("superseded", "3", "3 500@updates", "2 500@security")+
		entry("phased", "3", "3 500 (phased 10%)@updates", "2 500@security")+
		entry("pinned", "1", "2 500@security")+
		entry("backported", "2", "3 100@backports", "2 500@updates"), security)
	for name, want := range map[string]string{"plain": "2 false", "superseded": "3 true", "phased": "2 true", "pinned": " false", "backported": "2 false"} {
		version, security := policies[name].upgrade(false)
		if got := fmt.Sprint(version, " ", security); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
