package grub

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// dropIn sorts after those of cloud images, which set the whole command line.
const dropIn = "etc/default/grub.d/zz-lockstep.cfg"

// debian has update-grub generate the entries, from /etc/default/grub and its drop-ins.
type debian Loader

func (debian) check() error {
	if !tool.Has("update-grub") {
		return errors.New("this machine has neither update-grub nor boot loader entries, so its kernel's arguments cannot be changed")
	}
	return nil
}

// GRUB puts a backslash before each of these on the way to the kernel.
func (debian) spell(argument string) (string, error) { return spell(argument, `\'`) }

// item is a menu entry, or a submenu with items.
type item struct {
	names []string // its title and its id
	body  entry
	items []*item
}

// menu reads a generated grub.cfg, in which a block opens at the end of a line, and closes on a line of its own.
func menu(text string) (top *item, chosen string) {
	top = &item{}
	open := []*item{top}
	for line := range strings.Lines(text) {
		w, in := words(line), open[len(open)-1]
		switch {
		case len(w) == 0 || strings.HasPrefix(w[0].raw, "#"):
		case w[0].raw == "}" && in != top:
			open = open[:len(open)-1]
		case len(w) > 2 && w[len(w)-1].raw == "{":
			next := &item{names: []string{w[1].text}}
			if i := slices.IndexFunc(w, func(w word) bool { return w.raw == "--id" || w.raw == "$menuentry_id_option" }); i >= 0 {
				next.names = append(next.names, w[i+1].text)
			}
			if open = append(open, next); w[0].raw != "function" {
				in.items = append(in.items, next)
			}
		case in == top && len(w) == 2 && w[0].raw == "set" && strings.HasPrefix(w[1].text, "default=") && w[1].text != "default=${next_entry}":
			chosen = strings.TrimPrefix(w[1].text, "default=")
		default:
			in.body = append(in.body, line)
		}
	}
	return top, chosen
}

func (d debian) standard() (entry, error) {
	text, err := disk.ReadText(d.dir.path("grub.cfg"))
	saved, unread := d.dir.variables("grubenv")
	if err := errors.Join(err, unread); err != nil {
		return nil, err
	}
	at, chosen := menu(text)
	if chosen == "${saved_entry}" {
		chosen = saved["saved_entry"]
	}
	for path := strings.Split(chosen, ">"); len(at.items) > 0; path = append(path[1:], "0") {
		i := slices.IndexFunc(at.items, func(it *item) bool { return slices.Contains(it.names, path[0]) })
		if n, err := strconv.Atoi(path[0]); err == nil && n < len(at.items) {
			i = n
		}
		at = at.items[max(i, 0)] // GRUB, too, takes the first if there is no such entry.
	}
	if at.names == nil || at.body.commandLine() == nil {
		return nil, fmt.Errorf("the default entry of %s does not load Linux; run update-grub", d.dir.path("grub.cfg"))
	}
	return at.body, nil
}

func (d debian) persist(ctx context.Context, change host.Arguments) error {
	file := filepath.Join(d.root, dropIn)
	if err := writeText(file, dropInText(change)); err != nil {
		return err
	}
	if err := tool.Relabel(ctx, filepath.Dir(file), file); err != nil {
		return err
	}
	if standard, err := d.standard(); err != nil || !change.MadeIn(standard.commandLine().arguments()) {
		if _, err := tool.Run(ctx, "update-grub"); err != nil {
			return err
		}
	}
	tryFlush(string(d.dir))
	return nil
}

// dropInText edits the machine's own settings and does not replace them, so a later change to those still counts.
// The arguments go last in the ordinary entries, and the recovery entries do not get them.
func dropInText(change host.Arguments) string {
	if len(change.Added)+len(change.Displaced) == 0 {
		return ""
	}
	text := "# Written by lockstep-node, from kernelArguments.\n"
	if len(change.Displaced) > 0 {
		text += `lockstep_without() (
  rest=" $1 "
  while [ "${rest#*" $2 "}" != "$rest" ]; do rest="${rest%%" $2 "*} ${rest#*" $2 "}"; done
  rest=${rest# }
  printf %s "${rest% }"
)
`
	}
	for _, argument := range change.Displaced {
		for _, name := range []string{"GRUB_CMDLINE_LINUX", "GRUB_CMDLINE_LINUX_DEFAULT"} {
			text += fmt.Sprintf("%[1]s=$(lockstep_without \"${%[1]s:-}\" %[2]s)\n", name, shellQuoted(argument))
		}
	}
	if len(change.Added) > 0 {
		text += `GRUB_CMDLINE_LINUX_DEFAULT="${GRUB_CMDLINE_LINUX_DEFAULT:-} "` + shellQuoted(commandLine(nil).write(change.Added)) + "\n"
	}
	return text
}

func shellQuoted(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
