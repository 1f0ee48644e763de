package grub

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

type machine struct {
	*testing.T
	root string
}

func newMachine(t *testing.T, pathsAndTexts ...string) machine {
	m := machine{t, t.TempDir()}
	for i := 0; i < len(pathsAndTexts); i += 2 {
		path := filepath.Join(m.root, pathsAndTexts[i])
		m.must(os.MkdirAll(filepath.Dir(path), 0o755))
		m.must(os.WriteFile(path, []byte(pathsAndTexts[i+1]), 0o755))
	}
	return m
}

func (m machine) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m machine) read(path string) string {
	text, err := disk.ReadText(filepath.Join(m.root, path))
	m.must(err)
	return text
}

func (m machine) has(path, part string) {
	m.Helper()
	if !strings.Contains(m.read(path), part) {
		m.Errorf("%s lacks %q:\n%s", path, part, m.read(path))
	}
}

func (m machine) is(path, want string) {
	m.Helper()
	if got := m.read(path); got != want {
		m.Errorf("%s is %q, want %q", path, got, want)
	}
}

func change(from, to, added, displaced string) host.System {
	return host.System{Arguments: &host.Arguments{
		From: host.SplitArguments(from), To: host.SplitArguments(to), Added: host.SplitArguments(added), Displaced: host.SplitArguments(displaced),
	}}
}

const debianMenu = `if [ "${next_entry}" ] ; then
   set default="${next_entry}"
else
   set default="DEFAULT"
fi
function savedefault {
  save_env saved_entry
}
menuentry 'Debian' --class os $menuentry_id_option 'simple' {
	savedefault
	linux	/vmlinuz-2 root=LABEL=root ro ARGUMENTS $vt_handoff
	initrd	/initrd-2
}
submenu 'Advanced options' $menuentry_id_option 'advanced' {
	menuentry 'Debian, with Linux 2' $menuentry_id_option 'two' {
		linux	/vmlinuz-2 root=LABEL=root ro ARGUMENTS
	}
	menuentry 'Debian, with Linux 1' $menuentry_id_option 'one' {
		linux	/vmlinuz-1 root=LABEL=root ro ARGUMENTS
	}
}
source $prefix/custom.cfg
`

func TestTheTrialBootsTheKernelThatWouldHaveBooted(t *testing.T) {
	for chosen, kernel := range map[string]string{
		"0": "2", "1>1": "1", "advanced>one": "1", "Advanced options>Debian, with Linux 1": "1", "${saved_entry}": "1", "gone": "2", "9": "2",
	} {
		m := newMachine(t, "boot/grub/grub.cfg", strings.NewReplacer("DEFAULT", chosen, "ARGUMENTS", "quiet").Replace(debianMenu),
			"boot/grub/grubenv", "# GRUB Environment Block\nsaved_entry=advanced>one\n###")
		m.must(New(m.root).Try(t.Context(), change("quiet", "quiet a", "a", "")))
		m.has("boot/grub/custom.cfg", "linux /vmlinuz-"+kernel+" ")
	}
}

// The stand-in for update-grub reads the settings with a real shell.
const updateGrub = `#!/bin/sh -e
cd "$(dirname "$0")/.."
. etc/default/grub
for f in etc/default/grub.d/*.cfg; do [ ! -e "$f" ] || . "$f"; done
printf 'menuentry Debian {\n linux /vmlinuz root=LABEL=root ro %s %s\n}\n' "$GRUB_CMDLINE_LINUX" "$GRUB_CMDLINE_LINUX_DEFAULT" > boot/grub/grub.cfg
`

func TestDebian(t *testing.T) {
	const mine, own = "menuentry mine {\n}\n", "root=LABEL=root ro console=ttyS0 quiet own"
	m := newMachine(t, "boot/grub/grub.cfg", strings.NewReplacer("DEFAULT", "0", "ARGUMENTS", "console=ttyS0 quiet own").Replace(debianMenu),
		"boot/grub/custom.cfg", mine, "bin/update-grub", updateGrub, "proc/cmdline", "ro lockstep.trial",
		"etc/default/grub", "GRUB_CMDLINE_LINUX=console=ttyS0\nGRUB_CMDLINE_LINUX_DEFAULT='quiet own'\n")
	t.Setenv("PATH", m.root+"/bin:"+os.Getenv("PATH"))
	const added = `a=1 a=1 note="x y" odd=$(touch)` + "`x`;y"
	l, ctx, changed := New(m.root), t.Context(), "root=LABEL=root ro console=ttyS0 own "+added
	forward, menu := change(own, changed, added, "quiet"), m.read("boot/grub/grub.cfg")

	m.must(l.Try(ctx, forward))
	m.must(l.Try(ctx, forward))
	const written = `a=1 a=1 note="x y" 'odd=$(touch)` + "`x`;y'"
	m.has("boot/grub/custom.cfg", "{\n  linux /vmlinuz-2 root=LABEL=root ro console=ttyS0 $vt_handoff own "+written+" lockstep.trial panic=10")
	m.is("boot/grub/grub.cfg", menu)
	if custom := m.read("boot/grub/custom.cfg"); strings.Count(custom, "menuentry") != 2 || len(m.read("boot/grub/"+envFile)) != 1024 {
		t.Errorf("want the user's entry, one trial and a block of 1024 bytes:\n%s", custom)
	}

	m.must(l.dir.setState(spent))
	if fell, err := l.FellBack(ctx); !fell || err != nil {
		t.Errorf("a spent trial has not had its boot: %v", err)
	}
	m.must(l.Stay(ctx))
	m.has("boot/grub/"+envFile, "=armed\n")

	m.must(l.Keep(ctx, forward))
	m.has("boot/grub/grub.cfg", " ro console=ttyS0 own "+written+"\n")
	m.is("boot/grub/custom.cfg", mine)

	m.must(l.Revert(ctx, change(changed, own, "", "")))
	m.has("boot/grub/grub.cfg", own+"\n")
	m.is(dropIn, "")

	m.must(os.WriteFile(m.root+"/etc/default/grub.d/zzz.cfg", []byte("GRUB_CMDLINE_LINUX_DEFAULT=quiet\n"), 0o644))
	if err := l.Keep(ctx, forward); err == nil || !strings.Contains(err.Error(), "overrides them") {
		t.Errorf("with a drop-in that overrides it, Keep says %v", err)
	}
}

func TestFedora(t *testing.T) {
	entry := func(version, options string) string {
		return "title Fedora " + version + "\nlinux /vmlinuz-" + version + "\ninitrd /initramfs-" + version + ".img $tuned_initrd\noptions " + options + "\ngrub_class fedora\n"
	}
	const own, added, entries = "root=UUID=1 ro rhgb", `hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=4 note="a b"`, "boot/loader/entries/id-"
	files := []string{
		"boot/grub2/grub.cfg", "insmod blscfg\nblscfg\nsource $prefix/custom.cfg\n", "etc/kernel/cmdline", own + "\n",
		entries + "6.9.conf", entry("6.9", own), entries + "6.10.conf", entry("6.10", own), entries + "0-rescue.conf", entry("rescue", own),
		"etc/default/grub", "GRUB_TIMEOUT=5\nGRUB_CMDLINE_LINUX=\"rhgb\"\nGRUB_ENABLE_BLSCFG=true\n",
	}
	m := newMachine(t, files...)
	l, ctx, forward := New(m.root), t.Context(), change(own, own+" "+added, added, "")

	m.must(l.Try(ctx, forward))
	m.has("boot/grub2/custom.cfg", "linux /vmlinuz-6.10 "+own+" "+added+" lockstep.trial panic=10 rd.shell=0 rd.emergency=reboot\n  initrd /initramfs-6.10.img $tuned_initrd\n")
	m.is(entries+"6.10.conf", entry("6.10", own))
	m.must(os.WriteFile(m.root+"/boot/grub2/grubenv", []byte("saved_entry=id-6.9\n"), 0o644))
	m.must(l.Try(ctx, forward))
	m.has("boot/grub2/custom.cfg", "linux /vmlinuz-6.9 ")

	m.must(l.Keep(ctx, forward))
	m.must(l.Keep(ctx, forward))
	m.is(entries+"6.9.conf", entry("6.9", own+" "+added))
	m.is(entries+"6.10.conf", entry("6.10", own+" "+added))
	m.is(entries+"0-rescue.conf", entry("rescue", own))
	m.is("etc/kernel/cmdline", own+" "+added+"\n")
	m.has("etc/default/grub", `GRUB_CMDLINE_LINUX="rhgb hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=4 note=\"a b\""`+"\nGRUB_ENABLE")
	m.is("boot/grub2/custom.cfg", "")

	m.must(l.Revert(ctx, change(own+" "+added, own, "", "")))
	for i := 0; i < len(files); i += 2 {
		m.is(files[i], files[i+1])
	}
	if _, err := l.Spell("x=$(reboot)"); err == nil {
		t.Error("an argument that a shell would run is let through to /etc/default/grub")
	}
}

func TestWithNoWayToFallBackNothingIsTried(t *testing.T) {
	m := newMachine(t, "boot/grub/grub.cfg", "menuentry a {\n linux /vmlinuz\n}\n")
	if err := New(m.root).Pull(t.Context(), change("", "a", "a", "")); err == nil || !strings.Contains(err.Error(), "does not read custom.cfg") {
		t.Errorf("got %v", err)
	}
}
