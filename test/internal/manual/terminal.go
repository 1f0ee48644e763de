package manual

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// Terminal is one bash that lasts as a reader's would, with its variables, its folder and its jobs.
type Terminal struct {
	t       *testing.T
	private *strings.Replacer
	scratch string
	count   int
	in      io.Writer
	out     *bufio.Reader
	kill    func()
}

// NewTerminal starts a shell in a folder. Its one departure from the text is private, which maps fixed addresses and paths to
// ones that no other run has.
func NewTerminal(t *testing.T, dir string, private *strings.Replacer, env ...string) *Terminal {
	t.Helper()
	term := &Terminal{t: t, private: private, scratch: t.TempDir()}
	cmd := exec.Command("bash", "-eo", "pipefail")
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = append(append(os.Environ(), "LOCKSTEP_CONFIG=", "LOCKSTEP_TOKEN=", "GORACE=atexit_sleep_ms=0"), env...)
	in, err := cmd.StdinPipe()
	rig.Must(t, err)
	out, err := cmd.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	term.in, term.out, term.kill = in, bufio.NewReader(out), func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	t.Cleanup(func() {
		_ = in.Close()
		_ = cmd.Wait()
	})
	term.Type(`trap 'kill -KILL $(jobs -p) 2>/dev/null || true; wait' EXIT`)
	return term
}

// Type runs lines, ends the test at the first that fails, and returns all that they printed.
func (term *Terminal) Type(lines string) string {
	term.t.Helper()
	term.count++
	script := filepath.Join(term.scratch, fmt.Sprint(term.count))
	rig.Write(term.t, script, term.private.Replace(lines), 0o600)
	defer time.AfterFunc(3*rig.Patience, term.kill).Stop() // A block may compile.
	_, err := fmt.Fprintf(term.in, ". '%[1]s' >'%[1]s.out' 2>&1 </dev/null; echo\n", script)
	if err == nil {
		_, err = term.out.ReadString('\n')
	}
	if err != nil {
		term.t.Fatalf("this failed, or did not end:\n%s\nIt printed:\n%s", lines, rig.Read(script+".out"))
	}
	return rig.Read(script + ".out")
}

// Await runs a command until it prints a text.
func (term *Terminal) Await(command, says string) {
	term.t.Helper()
	rig.Eventually(term.t, command+" prints "+says, func() bool { return strings.Contains(term.Type(command), says) })
}
