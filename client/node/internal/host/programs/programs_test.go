package programs

import (
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

func TestMuchOutputDoesNotHideTheError(t *testing.T) {
	err := Real{}.Run(t.Context(), host.Check, []string{"sh", "-c", "echo unsupported key >&2; seq 10000; exit 1"})
	if err == nil || !strings.HasPrefix(err.Error(), "sh: exit status 1: unsupported key | ") || !strings.HasSuffix(err.Error(), "10000") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyDeletedCodeCounts(t *testing.T) {
	got := deleted(`55d0-55d1 r-xp 00000000 fe:00 12   /usr/sbin/nginx (deleted)
7f00-7f01 r-xp 00000000 fe:00 13   /usr/lib/libc.so.6
7f01-7f02 rw-s 00000000 fe:00 14   /var/cache/data (deleted)
7f02-7f03 r-xp 00000000 fe:00 15   /usr/lib64/libssl.so.3;65a1b2c3 (deleted)
7f03-7f04 r-xp 00000000 fe:00 16   /opt/my app/lib.so.dpkg-new (deleted)
`)
	if want := []string{"/usr/sbin/nginx", "/usr/lib64/libssl.so.3", "/opt/my app/lib.so"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAProcessBelongsToItsSystemService(t *testing.T) {
	for groups, want := range map[string]string{
		"0::/system.slice/nginx.service\n":                                        "nginx.service",
		"0::/system.slice/system-app.slice/app@1.service/workers\n":               "app@1.service",
		"2:cpu:/system.slice/a.service\n1:name=systemd:/system.slice/b.service\n": "b.service",
		"0::/user.slice/user-1000.slice/user@1000.service/app.slice/a.service\n":  "",
		"0::/init.scope\n": "",
	} {
		if got := serviceOf(groups); got != want {
			t.Errorf("%q gives %q, want %q", groups, got, want)
		}
	}
}
