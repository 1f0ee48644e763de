package node

import (
	"context"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// It is not parallel, since any other daemon in the process would count as progress.
func TestTheWatchdogIsFedOnlyWhileTheUpdaterMakesProgress(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "notify")
	systemd, err := net.ListenPacket("unixgram", socket)
	must(t, err)
	defer func() { _ = systemd.Close() }()
	t.Setenv("NOTIFY_SOCKET", socket)
	t.Setenv("WATCHDOG_USEC", "100000")
	j, err := journal.Open(t.TempDir())
	must(t, err)
	must(t, j.Update(func(s *journal.State) { s.Attempt = journal.Attempt{ID: "a", Step: "switch"} }))
	ctx, stop := context.WithCancel(patient(t))
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	watching.Go(func() { watch(ctx, j) })
	await := func(problem pb.Problem) journal.State {
		for {
			s, changed := j.Read()
			if s.Report.Problem == problem {
				return s
			}
			select {
			case <-changed:
			case <-ctx.Done():
				t.Fatalf("the report is %v, want %v", s.Report, problem)
			}
		}
	}
	// heard returns what systemd was told since the last call.
	heard := func() (messages []string) {
		_, err := systemd.WriteTo([]byte("end"), systemd.LocalAddr())
		for buf := make([]byte, 64); err == nil; {
			var n int
			if n, _, err = systemd.ReadFrom(buf); string(buf[:n]) == "end" {
				break
			}
			messages = append(messages, string(buf[:n]))
		}
		must(t, err)
		return messages
	}

	if s := await(pb.Problem_PROBLEM_STUCK); !strings.Contains(s.Attempt.Stuck, "in the step switch") {
		t.Errorf("the attempt is not marked to be undone: %+v", s.Attempt)
	}
	heard()
	for range 2 { // Each time that the report is cleared, one more look by the watchdog brings it back.
		j.Note(func(s *journal.State) { s.Report = journal.Report{} })
		await(pb.Problem_PROBLEM_STUCK)
	}
	if messages := heard(); len(messages) > 0 {
		t.Errorf("with no progress, systemd was told %q", messages)
	}

	defer progress.Awaiting(ctx)()
	await(pb.Problem_PROBLEM_UNSPECIFIED)
	stop()
	watching.Wait()
	if messages := heard(); len(messages) == 0 || messages[0] != "WATCHDOG=1" {
		t.Errorf("while a job is awaited, systemd was told %q", messages)
	}
}
