package test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const question, hiddenQuestion = "[y/N] ", "not shown): "

// onTerminal runs a command on a pseudo-terminal, and returns what it printed. If it asks, it gets what answer returns.
func onTerminal(t *testing.T, f *rig.Fleet, answer func() string, args ...string) (screen string, ok bool) {
	t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	rig.Must(t, err)
	defer func() { _ = master.Close() }()
	rig.Must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	rig.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	rig.Must(t, err)

	cmd := rig.Command(t, "lockstep", append(args, "--config", f.Path("data/admin.yaml"))...)
	cmd.Env = append(cmd.Environ(), "TERM=dumb") // Nothing here answers a query for the terminal's colours.
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	rig.Must(t, cmd.Start())
	rig.Must(t, terminal.Close())
	var printed strings.Builder
	for {
		if _, err := io.CopyN(&printed, master, 1); err != nil { // The read fails once the command has ended.
			return printed.String(), cmd.Wait() == nil
		}
		hidden := strings.HasSuffix(printed.String(), hiddenQuestion)
		if hidden {
			rig.Eventually(t, "the echo is off", func() bool {
				settings, err := unix.IoctlGetTermios(int(master.Fd()), unix.TCGETS)
				return err == nil && settings.Lflag&unix.ECHO == 0
			})
		}
		if hidden || strings.HasSuffix(printed.String(), question) {
			_, err := master.WriteString(answer() + "\n")
			rig.Must(t, err)
		}
	}
}

func TestAnApplyOnATerminalAsksBeforeItReboots(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	joinAgent(t, f, "a")
	apply := func(document string, answer func() string, flags ...string) string {
		screen, ok := onTerminal(t, f, answer, append([]string{"apply", "-f", f.File(document)}, flags...)...)
		return fmt.Sprint("succeeded: ", ok, ", asked: ", strings.Contains(screen, question), "\n", screen)
	}
	yes, enter := func() string { return "y" }, func() string { return "" }

	rig.Contains(t, apply(withRule("1", "[drain]"), enter), "succeeded: true, asked: false", "revision 2")
	rig.Contains(t, apply(withRule("2", "reboot"), enter), "succeeded: false, asked: true",
		"Pool worker: 1 node would reboot: a", "for /etc/app.conf (its on_change: reboot)", "nothing was changed")
	rig.Contains(t, apply(withRule("2", "reboot"), enter, "--dry-run"), "succeeded: true, asked: false", "would make revision 3")
	rig.Contains(t, apply(withRule("2", "reboot"), yes), "succeeded: true, asked: true", "revision 3")
	rig.Contains(t, apply(withRule("3", "reboot"), enter, "--yes"), "succeeded: true, asked: false", "revision 4")

	overtaken := func() string {
		f.Apply(versioned("1"))
		return "y"
	}
	rig.Contains(t, apply(withRule("4", "reboot"), overtaken), "succeeded: false, asked: true", "the latest revision is 5, not 4")
}

func TestAPatchOnATerminalAsksFirst(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	for answer, want := range map[string]string{"": "not confirmed", "y": "pool worker: nothing to patch"} {
		screen, _ := onTerminal(t, f, func() string { return answer }, "rollout", "patch", "worker")
		rig.Contains(t, screen, "reboots a node", want)
	}
}
