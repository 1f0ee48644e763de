package sandbox

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/service"
)

const (
	// logsDir stands for the journal. It has a file for each unit, whose lines may begin with a time.
	logsDir = stateDir + "/logs"
	// maxLog is the size at which a unit's log starts afresh.
	maxLog = 4 << 20
)

// unitLog adds each write to a unit's log as one line. As with journald, a line that cannot be kept is lost in silence.
type unitLog struct{ root, unit string }

func (l unitLog) Write(line []byte) (int, error) {
	root, err := os.OpenRoot(l.root)
	if err != nil {
		return len(line), nil
	}
	defer func() { _ = root.Close() }()
	file, err := root.OpenFile(path.Join(logsDir[1:], l.unit), os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return len(line), nil
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err == nil && info.Size() > maxLog {
		_ = file.Truncate(0)
	}
	_, _ = file.WriteString(time.Now().UTC().Format(time.RFC3339Nano) + " " + strings.TrimSuffix(string(line), "\n") + "\n")
	return len(line), nil
}

// Logger returns a logger that also writes to the daemon's log in the sandbox under a root.
func Logger(root string, log *slog.Logger) *slog.Logger {
	withoutTime := func(groups []string, a slog.Attr) slog.Attr {
		if len(groups) == 0 && a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	own := slog.NewTextHandler(unitLog{root, service.Daemon}, &slog.HandlerOptions{ReplaceAttr: withoutTime})
	return slog.New(slog.NewMultiHandler(log.Handler(), own))
}

// logJob tells a unit's log what the stand-in did with the unit.
func (s sandbox) logJob(verb, unit string, failed bool) {
	line := verb + " " + unit
	if failed && verb != "stop" {
		line += ": failed, as " + failedFile + " lists it"
	}
	_, _ = io.WriteString(unitLog{s.files.Root, unit}, line)
}

// logs implements host.Logs.
func (s sandbox) logs(_ context.Context, units []string, take func(host.LogEntry) bool) error {
	var entries []host.LogEntry
	for _, unit := range units {
		some, err := s.readLog(unit)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		entries = append(entries, some...)
	}
	for _, entry := range slices.Backward(entries) {
		if !take(entry) {
			break
		}
	}
	return nil
}

func (s sandbox) readLog(unit string) (entries []host.LogEntry, _ error) {
	files := &host.Files{Root: s.files.Root, Background: true}
	file, err := files.Open(path.Join(logsDir, unit))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, 2*maxLog))
	for line := range strings.Lines(string(data)) {
		entry := host.LogEntry{Source: strings.TrimSuffix(unit, ".service"), Text: strings.TrimSuffix(line, "\n")}
		stamp, rest, _ := strings.Cut(entry.Text, " ")
		if when, err := time.Parse(time.RFC3339Nano, stamp); err == nil {
			entry.Time, entry.Text = when, rest
		}
		entries = append(entries, entry)
	}
	return entries, err
}
