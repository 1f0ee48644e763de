package image

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestCheckEtc(t *testing.T) {
	// GLib serialized these two from {'root.transient': <…>, 'composefs': <true>}. ostree 2022.7 leaves the file empty.
	const (
		sealedRoot  = "root.transient\x00\x00\x00\x00b\x0f\x00\x00\x00\x00composefs\x00\x00\x00\x00\x00\x00\x00\x01\x00b\n\x14,"
		overlayRoot = "root.transient\x00\x00\x01\x00b\x0f\x00\x00\x00\x00composefs\x00\x00\x00\x00\x00\x00\x00\x01\x00b\n\x14,"
		booted      = "sysroot/ostree/deploy/default/deploy/b.0"
		older       = "sysroot/ostree/deploy/default/deploy/a.0"
		overlay     = "run/ostree/transient-etc/upper"
	)
	for name, c := range map[string]struct {
		notOSTree bool
		facts     string
		// etc is the directory that is mounted on /etc, for which a link stands in.
		etc            string
		program, local string
		want           error
	}{
		"a host without ostree":                 {notOSTree: true, etc: "plain"},
		"an old ostree":                         {etc: booted + "/etc"},
		"composefs":                             {facts: sealedRoot, etc: booted + "/etc"},
		"a transient etc":                       {facts: sealedRoot, etc: overlay, want: errTransientEtc},
		"a transient etc, with a lasting place": {facts: overlayRoot, etc: overlay, local: "../var/usrlocal", want: errTransientEtc},
		"a transient root":                      {facts: overlayRoot, etc: booted + "/etc", want: errTransientRoot},
		"the daemon in the transient root only": {facts: overlayRoot, etc: booted + "/etc", program: "usr/local/bin", want: errTransientRoot},
		"the daemon in an older image only":     {facts: overlayRoot, etc: booted + "/etc", program: older + "/usr/bin", want: errTransientRoot},
		"the daemon in the image":               {facts: overlayRoot, etc: booted + "/etc", program: booted + "/usr/bin"},
		"the daemon in the image's local":       {facts: overlayRoot, etc: booted + "/etc", program: booted + "/usr/local/bin"},
		"a transient root with local in var":    {facts: overlayRoot, etc: booted + "/etc", local: "../var/usrlocal"},
	} {
		t.Run(name, func(t *testing.T) {
			w := &world{root: t.TempDir()}
			var err error
			for _, dir := range []string{older + "/etc", booted + "/etc", booted + "/usr/etc", c.etc} {
				err = errors.Join(err, w.write(filepath.Join(dir, "hostname"), "n1\n"))
			}
			err = errors.Join(err, os.Symlink(c.etc, w.path("etc")))
			if !c.notOSTree {
				err = errors.Join(err, w.write("run/ostree-booted", c.facts))
			}
			if c.program != "" {
				err = errors.Join(err, w.write(c.program+"/lockstep-node", ""))
			}
			if c.local != "" {
				err = errors.Join(err, os.Symlink(c.local, w.path(booted+"/usr/local")))
			}
			if err != nil {
				t.Fatal(err)
			}
			if got := CheckEtc(w.root); !errors.Is(got, c.want) {
				t.Fatalf("got %v, want %v", got, c.want)
			}
		})
	}
}
