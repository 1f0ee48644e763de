package dnf

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
)

// solution is a transaction as dnf would make it.
type solution struct {
	coming, going []build
	// heirs has, for each package that is obsoleted, the one that takes its place.
	heirs map[build]build
}

var (
	comingHeading = regexp.MustCompile(`^(Installing|Upgrading|Downgrading|Reinstalling)\b.*:$`)
	goingHeading  = regexp.MustCompile(`^Removing\b.*:$`)
)

// parseTable reads the table that dnf shows before it asks. Neither dnf has another form of it that downloads nothing.
func parseTable(out string) (s solution, found bool) {
	s.heirs = map[build]build{}
	var section *[]build
	var words []string
	for line := range strings.Lines(out) {
		if line = strings.TrimRight(line, " \n"); !strings.HasPrefix(line, " ") {
			section, words = nil, nil
			found = found || strings.HasPrefix(line, "Transaction Summary")
			if comingHeading.MatchString(line) {
				section = &s.coming
			} else if goingHeading.MatchString(line) {
				section = &s.going
			}
			continue
		}
		if section == nil {
			continue
		}
		// A long name may have a line to itself.
		switch words = append(words, strings.Fields(line)...); {
		case len(words) >= 3 && words[0] == "replacing" && len(s.coming) > 0:
			if dot := strings.LastIndex(words[1], "."); len(words) == 3 && dot > 0 {
				words = []string{words[0], words[1][:dot], words[1][dot+1:], words[2]}
			}
			if heir := s.coming[len(s.coming)-1]; len(words) > 3 && words[1] != heir.pkg {
				old := newBuild(words[1], words[2], words[3])
				if s.heirs[old] = heir; !slices.Contains(s.going, old) {
					s.going = append(s.going, old)
				}
			}
		case len(words) >= 5:
			*section = append(*section, newBuild(words[0], words[1], words[2]))
		default:
			continue
		}
		words = nil
	}
	return s, found
}

// solve returns what a command of dnf's would do.
func (s *session) solve(ctx context.Context, args ...string) (solution, error) {
	out, err := s.run(ctx, append([]string{"--assumeno", "--setopt=debuglevel=2"}, args...)...)
	if ctx.Err() != nil {
		return solution{}, ctx.Err()
	}
	// dnf fails when it is answered no.
	solved, found := parseTable(out.Out)
	if !found && err != nil {
		return solved, driver.Refusal{Reason: fmt.Errorf("the packages' dependencies cannot be met: %w", err), Unmet: true}
	}
	return solved, nil
}
