// Package inspection has the bounds on what a node tells of its logs and files. The node keeps to them, and the server does not
// count on that. It does no I/O.
package inspection

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// The bounds on questions to a node, and on its answers.
const (
	// DefaultLines and MaxLines are for the logs that a person asks for.
	DefaultLines = 100
	MaxLines     = 2000
	// MaxBytes bounds the lines or the paths of an answer, and MaxAnswer all of it.
	MaxBytes  = 256 << 10
	MaxAnswer = MaxBytes + 16<<10
	// PieceBytes is how much of an answer a node sends at a time.
	PieceBytes = 16 << 10
	// FailureLines is how many lines are kept of a unit that failed an attempt.
	FailureLines = 20
	// AtOnce is how many questions a node has at most.
	AtOnce = 4
	// NodeTime is how long a node works on an answer, and ServerTime how long a server waits for one.
	NodeTime   = 8 * time.Second
	ServerTime = 12 * time.Second

	failureBytes = 3 << 10
	maxLine      = 4 << 10
	maxName      = 255
	maxWords     = 1 << 10
)

// TooLong is why a log lacks its earlier lines.
const TooLong = "earlier lines are left out, as these have reached the size limit"

// unitName has no character that journalctl takes for a pattern. Only the root mount's and the root slice's begin with a dash.
var unitName = regexp.MustCompile(`^([\w:.\\][\w:.\\@-]*|-\.mount|-\.slice)$`)

var unitTypes = []string{".service", ".socket", ".target", ".device", ".mount", ".automount", ".swap", ".timer", ".path", ".slice", ".scope"}

// Unit returns a unit's whole name. As for systemctl, a name with no suffix is a service's.
func Unit(name string) (string, error) {
	whole := name
	if !slices.Contains(unitTypes, path.Ext(name)) {
		whole += ".service"
	}
	if !unitName.MatchString(name) || len(whole) > maxName {
		return "", fmt.Errorf("%.300q is not a unit's name; give one unit, such as nginx.service", name)
	}
	return whole, nil
}

// Words returns a message as one bounded line.
func Words(s string) string { return line(s, maxWords) }

func line(s string, limit int) string { return text.Clip(text.Line(text.Clip(s, limit)), limit) }

// Log returns the last lines of a log that an answer holds, made printable.
func Log(log *pb.UnitLog, lines int) *pb.UnitLog { return tail(log, lines, MaxBytes, maxLine) }

// FailureLog returns the last lines of a log that are kept with an event, made printable.
func FailureLog(log *pb.UnitLog) *pb.UnitLog {
	return tail(log, FailureLines, failureBytes, failureBytes/6)
}

func tail(log *pb.UnitLog, lines, room, longest int) *pb.UnitLog {
	out := &pb.UnitLog{Unit: line(log.GetUnit(), maxName), Omitted: line(log.GetOmitted(), maxName)}
	for _, l := range slices.Backward(log.GetLines()[max(len(log.GetLines())-lines, 0):]) {
		printable := strings.ReplaceAll(text.Block(text.Clip(l.GetText(), longest)), "\n", `\n`)
		kept := &pb.LogLine{Source: line(l.GetSource(), maxName), Text: text.Clip(printable, longest)}
		if l.GetTime().IsValid() {
			kept.Time = timestamppb.New(l.GetTime().AsTime())
		}
		if room -= size(kept); room < 0 {
			out.Omitted = cmp.Or(out.GetOmitted(), TooLong)
			break
		}
		out.Lines = append(out.Lines, kept)
	}
	slices.Reverse(out.Lines)
	return out
}

// Diff returns as much of a diff as an answer holds, made printable. Contents get only half of the room, so that later paths are
// still named.
func Diff(diff *pb.NodeDiff) *pb.NodeDiff {
	out := &pb.NodeDiff{
		Config: line(diff.GetConfig(), maxName), Pending: diff.GetPending(), RepairCost: diff.GetRepairCost(),
		OmittedPaths: max(diff.GetOmittedPaths(), 0),
	}
	room, forContents := MaxBytes, MaxBytes/2
	for _, p := range diff.GetPaths() {
		kept := &pb.PathDiff{Path: Words(p.GetPath()), Summary: Words(p.GetSummary()), Diff: text.Block(p.GetDiff()), Omitted: Words(p.GetOmitted())}
		if len(kept.GetDiff()) > forContents {
			kept.Diff, kept.Omitted = "", "contents are left out, as the diff has reached its size limit"
		}
		forContents -= len(kept.GetDiff())
		if room -= size(kept); room < 0 {
			out.OmittedPaths++
		} else {
			out.Paths = append(out.Paths, kept)
		}
	}
	return out
}

// size is what a message takes in a list, with its tag and its length.
func size(m proto.Message) int { return proto.Size(m) + 4 }
