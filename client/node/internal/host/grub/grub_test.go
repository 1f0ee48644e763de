package grub

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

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

func TestAMenuThatReadsNoScriptCannotFallBack(t *testing.T) {
	m := newMachine(t, "boot/grub/grub.cfg", "menuentry a {\n linux /vmlinuz\n}\n")
	if err := New(m.root).CanFallBack(t.Context()); err == nil || !strings.Contains(err.Error(), "does not read custom.cfg") {
		t.Errorf("got %v", err)
	}
}

func TestWithNoFallbackTheLastingEntryChangesBeforeTheBoot(t *testing.T) {
	m := newMachine(t, "boot/grub/grub.cfg", "menuentry a {\n linux /vmlinuz ro\n}\n", "bin/update-grub", updateGrub, "etc/default/grub", "")
	t.Setenv("PATH", m.root+"/bin:"+os.Getenv("PATH"))
	l, forward := New(m.root), change("ro", "ro a", "a", "")
	forward.NoFallback = true
	m.must(l.Pull(t.Context(), forward))
	m.must(l.Try(t.Context(), forward))
	m.has("boot/grub/grub.cfg", " a\n")
	m.is("boot/grub/custom.cfg", "")
	m.must(l.Revert(t.Context(), change("ro a", "ro", "", "")))
	m.has("boot/grub/grub.cfg", " ro  \n")
}

const staticMenu = "# custom.cfg is not read.\nif [ -f $prefix/user.cfg ]; then\n  source $prefix/user.cfg\nfi\nblscfg\n"

func TestAStaticMenuFallsBackThroughUserCfg(t *testing.T) {
	const user = "boot/grub2/user.cfg"
	for own, mode := range map[string]os.FileMode{"": 0o600, "GRUB2_PASSWORD=grub.pbkdf2.x\n": 0o640, "GRUB2_PASSWORD=grub.pbkdf2.x": 0o600} {
		m := newMachine(t, "boot/grub2/grub.cfg", staticMenu)
		if own != "" {
			m.must(os.WriteFile(filepath.Join(m.root, user), []byte(own), 0o600))
			m.must(os.Chmod(filepath.Join(m.root, user), mode))
		}
		dir := Find(m.root)
		m.must(dir.CanFallBack())
		m.must(dir.BootUntilRewritten(1))
		m.must(dir.TryNextFirst())
		m.has(user, "set default=1")
		m.has("boot/grub2/"+envFile, armed)
		m.is("boot/grub2/custom.cfg", "")
		info, err := os.Stat(filepath.Join(m.root, user))
		m.must(err)
		if text := m.read(user); info.Mode() != mode || own != "" && !strings.HasPrefix(text, strings.TrimSpace(own)+"\n### BEGIN") {
			t.Errorf("user.cfg has the mode %v, and holds:\n%s", info.Mode(), text)
		}
		// bootupd may bring a grub.cfg that reads custom.cfg in the middle of the trial.
		m.must(os.WriteFile(dir.path("grub.cfg"), []byte(staticMenu+"source $prefix/custom.cfg\n"), 0o644))
		m.must(dir.Clear())
		m.is(user, own)
	}
}

func TestWhereUserCfgWillNotDo(t *testing.T) {
	if Find(newMachine(t, "boot/grub2/grub.cfg", staticMenu+"set default=0\n").root).CanFallBack() == nil {
		t.Error("it passes for a fallback, though grub.cfg overrides its choice")
	}
	m := newMachine(t, "boot/grub2/grub.cfg", staticMenu, "boot/loader/entries/a.conf", "linux /vmlinuz\n")
	if New(m.root).CanFallBack(t.Context()) == nil {
		t.Error("it is to hold an entry, which would come first in the menu")
	}
}

func TestUbuntusTrialHasItsInitrdAndLeavesNoNote(t *testing.T) {
	m := newMachine(t, "boot/grub/grub.cfg", `menuentry Ubuntu {
	recordfail
	if [ "${initrdfail}" = 1 ]; then
		linux /vmlinuz ro
		initrd /initrd
	else
		linux /vmlinuz ro panic=-1
	fi
	initrdfail
}
source $prefix/custom.cfg
`)
	m.must(New(m.root).Try(t.Context(), change("ro", "ro a", "a", "")))
	_, body, _ := strings.Cut(m.read("boot/grub/custom.cfg"), "{\n")
	body, _, _ = strings.Cut(body, "\n}\n")
	out, err := exec.Command("/bin/sh", "-ec", `alias set=export
linux() { echo "$@"; }
initrd() { echo "$@"; }
recordfail() { [ -n "$boot_once" ] || echo saves recordfail; }
initrdfail() { echo saves initrdfail; }
`+body).Output()
	m.must(err)
	if want := "/vmlinuz ro a lockstep.trial panic=10 rd.shell=0 rd.emergency=reboot\n/initrd\n"; string(out) != want {
		t.Errorf("the trial does:\n%s", out)
	}
}

func TestFedorasSettingsGiveWhatTheEntriesHave(t *testing.T) {
	const from, to = "ro a quiet b", `ro a b new="x y"`
	for name, settings := range map[string]string{
		"both variables":    "GRUB_CMDLINE_LINUX=\"a\"\nGRUB_CMDLINE_LINUX_DEFAULT=\"quiet b\"\n",
		"the other order":   "GRUB_CMDLINE_LINUX_DEFAULT=\"b\"\nGRUB_CMDLINE_LINUX=\"a quiet\"\n",
		"the second alone":  "GRUB_CMDLINE_LINUX_DEFAULT=\"a quiet b\"\n",
		"an empty second":   "GRUB_CMDLINE_LINUX=\"a quiet b\"\nGRUB_CMDLINE_LINUX_DEFAULT=\n",
		"other quotes":      "export GRUB_CMDLINE_LINUX='a quiet'\n GRUB_CMDLINE_LINUX_DEFAULT=b # ours\n",
		"one replaces one":  "GRUB_CMDLINE_LINUX=\"old quiet\"\nGRUB_CMDLINE_LINUX=\"a \\\n  quiet b\"\n",
		"one builds on one": "GRUB_CMDLINE_LINUX=\"a quiet\"\nGRUB_CMDLINE_LINUX=\"${GRUB_CMDLINE_LINUX} b\"\n",
		"no line":           "GRUB_TIMEOUT=5\n",
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, "boot/grub2/grub.cfg", "blscfg\n", "boot/loader/entries/a.conf", "linux /vmlinuz\noptions "+from+"\n",
				"etc/kernel/cmdline", from+"\n", "etc/default/grub", settings)
			// This is how grub2-mkconfig makes an entry's options, and how kernel-install decides to run it.
			gives := func(want string) {
				t.Helper()
				cmd := exec.Command("/bin/sh", "-ec", `. ./default/grub; echo ro $GRUB_CMDLINE_LINUX $GRUB_CMDLINE_LINUX_DEFAULT
					[ ! kernel/cmdline -ot default/grub ] || echo and the command line is older`)
				cmd.Dir = m.root + "/etc"
				if out, err := cmd.Output(); err != nil || string(out) != want+"\n" {
					t.Errorf("got %q and %v, want %q, from:\n%s", out, err, want, m.read("etc/default/grub"))
				}
			}
			l, forward, back, wantNew := New(m.root), change(from, to, `new="x y"`, "quiet"), change(to, from, "", ""), to
			if name == "no line" {
				forward, back, wantNew = change(from, from+" new", "new", ""), change(from+" new", from, "", ""), "ro new"
			}
			m.must(l.Keep(t.Context(), forward))
			m.must(os.Chtimes(m.root+"/etc/kernel/cmdline", time.Time{}, time.Unix(1, 0))) // As if the daemon was killed before it.
			m.must(l.Keep(t.Context(), forward))
			gives(wantNew)
			m.must(l.Revert(t.Context(), back))
			if name == "no line" {
				m.is("etc/default/grub", settings)
			} else {
				gives(from)
			}
		})
	}
}

func TestAFailedFlushStopsAnUpdateAndNoRollback(t *testing.T) {
	m := newMachine(t, "boot/grub/grub.cfg", "menuentry a {\n linux /vmlinuz ro\n}\nsource $prefix/custom.cfg\n",
		"bin/update-grub", updateGrub, "etc/default/grub", "", "boot/vmlinuz", "old")
	t.Setenv("PATH", m.root+"/bin:"+os.Getenv("PATH"))
	l, ctx, forward := New(m.root), t.Context(), change("ro", "ro a", "a", "")
	m.must(Fallback(l).Hold(ctx))
	flush = func(string) error { return errNoFreeze }
	t.Cleanup(func() { flush = flushBoot })
	for step, err := range map[string]error{"try": l.Try(ctx, forward), "ostree's try": l.dir.TryNextFirst(), "keep": l.Keep(ctx, forward)} {
		if !errors.Is(err, errNoFreeze) {
			t.Errorf("%s says %v", step, err)
		}
	}
	m.has("boot/grub/grub.cfg", " a\n")
	m.must(l.Stay(ctx))
	m.must(l.Revert(ctx, change("ro a", "ro", "", "")))
	m.must(Fallback(l).Release(ctx))
	m.has("boot/grub/grub.cfg", " ro  \n")
	m.is("boot/grub/custom.cfg", "")
}
