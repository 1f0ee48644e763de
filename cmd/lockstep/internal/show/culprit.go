package show

import (
	"fmt"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Culprit says what brought a failure, and how to take that back, in lines that are safe to print. Nil has none.
func Culprit(c *pb.Culprit) (lines []string) {
	for _, s := range c.GetSuspects() {
		line := fmt.Sprintf("revision %d by %s", s.GetRevision(), s.GetAuthor())
		if s.GetMessage() != "" {
			line += ` ("` + s.GetMessage() + `")`
		}
		if len(s.GetConfigs()) > 0 {
			line += " changed " + strings.Join(s.GetConfigs(), ", ")
		}
		if more := s.GetOmittedConfigs(); more > 0 {
			line += fmt.Sprintf(", and %d more", more)
		}
		lines = append(lines, fmt.Sprintf("%s; see `lockstep rollout history %d`", line, s.GetRevision()))
	}
	if more := int(c.GetOmittedSuspects()); more > 0 {
		lines = append(lines, "and "+text.Count(more, "later revision"))
	}
	lines = append(lines, c.GetNotes()...)
	if c.GetUndoCommand() != "" {
		lines = append(lines, "to take that back, run `"+c.GetUndoCommand()+"`")
	}
	for i, line := range lines {
		lines[i] = text.Line(line)
	}
	return lines
}
