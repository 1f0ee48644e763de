package grub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// Entry is a file of the Boot Loader Specification.
type Entry struct{ path, text string }

// Entries returns those of a root, in the order of GRUB's menu.
func Entries(root string) ([]Entry, error) {
	paths, err := filepath.Glob(filepath.Join(root, "boot/loader/entries/*.conf"))
	slices.SortFunc(paths, func(a, b string) int { return compareVersions(b, a) })
	entries := make([]Entry, len(paths))
	for i, path := range paths {
		text, unread := disk.ReadText(path)
		entries[i], err = Entry{path, text}, cmp.Or(err, unread)
	}
	return entries, err
}

var digits = regexp.MustCompile(`\d+`)

func compareVersions(a, b string) int {
	pad := func(number string) string { return fmt.Sprintf("%040s", number) }
	return cmp.Compare(digits.ReplaceAllStringFunc(a, pad), digits.ReplaceAllStringFunc(b, pad))
}

// Field returns a field's value. One that is given several times is all of them.
func (e Entry) Field(name string) string {
	var values []string
	for line := range strings.Lines(e.text) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == name {
			values = append(values, strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(line), name)))
		}
	}
	return strings.Join(values, " ")
}

// fedora keeps one entry a kernel. grubby would edit the same files, but it keeps one argument of each key.
type fedora Loader

func (fedora) check() error                          { return nil }
func (fedora) spell(argument string) (string, error) { return SpellPlain(argument) }

func (f fedora) entries() ([]Entry, map[string]string, error) {
	entries, err := Entries(f.root)
	saved, unread := f.dir.variables("grubenv")
	for i := range entries { // Enterprise Linux 8 keeps the command line in a variable.
		if options, ok := saved["kernelopts"]; ok {
			entries[i].text = strings.ReplaceAll(entries[i].text, "$kernelopts", options)
		}
	}
	// The rescue entry stays as it is, for the day when all else fails.
	return slices.DeleteFunc(entries, func(e Entry) bool { return strings.Contains(filepath.Base(e.path), "-0-rescue") }), saved, errors.Join(err, unread)
}

func (f fedora) standard() (entry, error) {
	entries, saved, err := f.entries()
	if err != nil || len(entries) == 0 {
		return nil, cmp.Or(err, errors.New("there is no entry in /boot/loader/entries"))
	}
	e := entries[0]
	for i, other := range entries {
		if slices.Contains([]string{strings.TrimSuffix(filepath.Base(other.path), ".conf"), other.Field("title"), fmt.Sprint(i)}, cmp.Or(saved["saved_entry"], "0")) {
			e = other
		}
	}
	if e.Field("linux") == "" {
		return nil, fmt.Errorf("%s names no kernel", e.path)
	}
	body := entry{"load_video", "set gfxpayload=keep", "insmod gzio", "linux " + e.Field("linux") + " " + e.Field("options")}
	for _, name := range []string{"initrd", "devicetree"} {
		if value := e.Field(name); value != "" {
			body = append(body, name+" "+value)
		}
	}
	return body, nil
}

var optionsLine = regexp.MustCompile(`(?m)^[ \t]*options[ \t].*\n?`)

func (f fedora) persist(ctx context.Context, change host.Arguments) error {
	entries, _, err := f.entries()
	for _, e := range entries {
		if options := changedLine(e.Field("options"), change); err == nil && options != e.Field("options") {
			at := len(e.text)
			if first := optionsLine.FindStringIndex(e.text); first != nil {
				at = first[0]
			}
			err = writeText(e.path, e.text[:at]+"options "+options+"\n"+optionsLine.ReplaceAllString(e.text[at:], ""))
		}
	}
	if err != nil {
		return err
	}

	return f.persistForNewKernels(ctx, change)
}

// persistForNewKernels edits /etc/default/grub, from which grub2-mkconfig makes every entry's arguments anew, and
// /etc/kernel/cmdline, from which kernel-install takes a new kernel's.
func (f fedora) persistForNewKernels(ctx context.Context, change host.Arguments) error {
	kernel, defaults := filepath.Join(f.root, "etc/kernel/cmdline"), filepath.Join(f.root, "etc/default/grub")
	settings, err1 := disk.ReadText(defaults)
	line, err2 := disk.ReadText(kernel)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	if err := writeText(defaults, changedSettings(settings, change)); err != nil {
		return err
	}
	if line = strings.TrimSpace(line); line != "" {
		if err := writeText(kernel, changedLine(line, change)+"\n"); err != nil {
			return err
		}
		// If this file is the older one, kernel-install runs grub2-mkconfig, which replaces it and every entry's arguments.
		if err := unix.UtimesNano(kernel, nil); err != nil {
			return fmt.Errorf("touching %s: %w", kernel, err)
		}
	}
	return tool.Relabel(ctx, kernel, defaults)
}

func changedLine(line string, change host.Arguments) string {
	own := commandLine(words(line))
	if change.MadeIn(own.arguments()) {
		return line
	}
	return own.write(change.Onto(own.arguments()))
}
