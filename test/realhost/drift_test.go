//go:build realhost

package realhost

import "testing"

func TestEachKindOfDriftIsSeenAndClears(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	f.Roll(native("app", "on_change: none", "storage: {files: ["+inline("/etc/app/a", "a")+", {path: /opt/old/gone, absent: true}], "+
		"links: [{path: /etc/link, target: /etc/app/a}]}"))
	for _, kind := range []struct{ path, cause, cure string }{
		{"/etc/app/a", "chown nobody /etc/app/a", "chown root /etc/app/a"},
		{"/etc/app/a", "sed -i s/a/b/ /etc/app/a", "printf a >/etc/app/a"},
		{"/etc/app/a", "ln /etc/app/a /root/a; printf b >/root/a", "printf a >/root/a"},
		{"/etc/app/a", "mv /etc/app /etc/real; ln -s real /etc/app", "rm /etc/app; mv /etc/real /etc/app"},
		{"/etc/app/a", "mount -t tmpfs tmpfs /etc/app", "umount /etc/app"},
		{"/etc/app/a", "mount --bind /etc/hostname /etc/app/a", "umount /etc/app/a"},
		{"/etc/link", "ln -sf /etc/hostname /etc/link", "ln -sf /etc/app/a /etc/link"},
		{"/opt/old/gone", "mkdir -p /opt/old; touch /opt/old/gone", "rm -r /opt/old"},
	} {
		t.Log(kind.cause)
		// The daemon goes on reading a path until its last change is 2 s old, which would hide a watch that misses this one.
		c.sh("while find /etc/app/a /etc/link -newerct '3 seconds ago' | grep -q .; do sleep 0.2; done")
		c.sh(kind.cause)
		c.AwaitDrift(kind.path)
		c.sh(kind.cure)
		c.AwaitDrift()
	}
}
