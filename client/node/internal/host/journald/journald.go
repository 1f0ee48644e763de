// Package journald reads the machine's journal through journalctl.
package journald

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strconv"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
)

// maxEntry is the size of the largest entry that is read. Of a larger one nothing is shown, since a cut could go through a secret.
const maxEntry = 1 << 20

// Read implements host.Logs. It reads backwards and stops journalctl itself, because releases of systemd differ in what
// --lines means beside --since.
func Read(ctx context.Context, units []string, take func(host.LogEntry) bool) error {
	args := []string{"--no-pager", "--quiet", "--reverse", "--all", "--output=json", "--output-fields=MESSAGE,SYSLOG_IDENTIFIER,_COMM,_PID"}
	for _, unit := range units {
		args = append(args, "--unit="+unit)
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	var stderr tool.Tail
	entries := &decoder{take: take, stop: stop}
	cmd := exec.CommandContext(running, "journalctl", args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(tool.Environment(), "LC_ALL=C.UTF-8", "SYSTEMD_COLORS=0"), entries, &stderr
	err := tool.Execute(running, cmd)
	switch said := bytes.TrimSpace(stderr); {
	case err == nil || entries.satisfied:
		return nil
	case len(said) > 0:
		return fmt.Errorf("journalctl: %w: %s", err, said)
	}
	return fmt.Errorf("journalctl: %w", cmp.Or(ctx.Err(), err))
}

// decoder takes journalctl's output, which has one entry a line.
type decoder struct {
	take func(host.LogEntry) bool
	stop func()

	line      []byte
	satisfied bool
}

func (d *decoder) Write(p []byte) (int, error) {
	for part := range bytes.Lines(p) {
		if d.satisfied {
			break
		}
		if len(d.line) <= maxEntry {
			d.line = append(d.line, part...)
		}
		if !bytes.HasSuffix(part, []byte("\n")) {
			break
		}
		if d.satisfied = !d.take(decode(d.line)); d.satisfied {
			d.stop()
		}
		d.line = d.line[:0]
	}
	return len(p), nil
}

func decode(line []byte) host.LogEntry {
	var e struct {
		Time       field `json:"__REALTIME_TIMESTAMP"`
		Message    field `json:"MESSAGE"`
		Identifier field `json:"SYSLOG_IDENTIFIER"`
		Program    field `json:"_COMM"`
		PID        field `json:"_PID"`
	}
	if len(line) > maxEntry || json.Unmarshal(line, &e) != nil {
		return host.LogEntry{Text: "[an entry that is too long, or cannot be read]"}
	}
	entry := host.LogEntry{Source: string(cmp.Or(e.Identifier, e.Program)), Text: string(e.Message)}
	if e.PID != "" {
		entry.Source += "[" + string(e.PID) + "]"
	}
	if micros, err := strconv.ParseInt(string(e.Time), 10, 64); err == nil {
		entry.Time = time.UnixMicro(micros)
	}
	return entry
}

// field is a string, or a list of bytes if it is not printable, or a list of either if the entry has the field more than once.
type field string

func (f *field) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(f)) == nil {
		return nil
	}
	var raw []byte
	if json.Unmarshal(data, &raw) == nil {
		*f = field(raw)
		return nil
	}
	var several []field
	err := json.Unmarshal(data, &several)
	if len(several) > 0 {
		*f = several[0]
	}
	return err
}
