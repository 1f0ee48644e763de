package show

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Packages lists installed versions, and with named also the nodes that have each.
func Packages(versions []*pb.PackageVersion, named bool) Table {
	t := Table{Header: []string{"NAME", "VERSION", "NODES", "UPGRADE"}}
	if named {
		t.Header = append(t.Header, "ON")
	}
	for _, v := range versions {
		cells := []string{v.GetName(), v.GetVersion(), number(v.GetNodeCount()), upgrade(v)}
		if named {
			cells = append(cells, strings.Join(v.GetNodes(), ","))
		}
		t.add(v.GetName(), cells...)
	}
	return t
}

func upgrade(v *pb.PackageVersion) string {
	var parts []string
	if v.GetUpgradeCount() > 0 {
		words := strings.Join(v.GetUpgrades(), " or ")
		if v.GetSecurityUpgradeCount() > 0 {
			words += " (security)"
		}
		if v.GetUpgradeCount() < v.GetNodeCount() {
			words += " on " + number(v.GetUpgradeCount())
		}
		parts = append(parts, words)
	}
	if v.GetHeldCount() > 0 {
		parts = append(parts, "held on "+number(v.GetHeldCount()))
	}
	return strings.Join(parts, ", ")
}

// Waiting prints the nodes on which upgrades wait, if there are any.
func Waiting(w io.Writer, nodes []*pb.NodeUpgrades) {
	t := Table{Header: []string{"NODE", "POOL", "UPGRADES", "SECURITY"}}
	for _, n := range nodes {
		t.add(n.GetNode(), n.GetNode(), n.GetPool(), number(n.GetUpgradeCount()), number(n.GetSecurityUpgradeCount()))
	}
	section(w, "Upgrades wait on "+text.Count(len(nodes), "node"), t)
}

// Survey prints what a patch would do, a paragraph for each group of nodes.
func Survey(w io.Writer, s *pb.SurveyPoolsResponse) {
	var paragraphs []string
	heading := func(nodes []string, what string) string {
		return text.Line(fmt.Sprintf("%s (%s): %s", text.Count(len(nodes), "node"), text.Some(nodes, fewNodes, ", "), what)) + "\n"
	}
	for _, g := range s.GetGroups() {
		var changes Table
		for _, c := range g.GetChanges() {
			changes.add(c.GetName(), c.GetName(), versionChange(c))
		}
		var out strings.Builder
		out.WriteString(heading(g.GetNodes(), surveyed(g)))
		(&Columns{Indent: "  "}).Write(&out, changes)
		paragraphs = append(paragraphs, out.String())
	}
	for _, rest := range []struct {
		nodes []string
		what  string
	}{{s.GetHeld(), "held, and so left out"}, {s.GetOffline(), "offline"}, {s.GetUnanswered(), "no answer in time"}} {
		if len(rest.nodes) > 0 {
			paragraphs = append(paragraphs, heading(rest.nodes, rest.what))
		}
	}
	fmt.Fprint(w, cmp.Or(strings.Join(paragraphs, "\n"), "There are no nodes to patch.\n"))
}

func surveyed(g *pb.SurveyGroup) string {
	switch {
	case g.GetObstacle() != "":
		return "blocked: " + g.GetObstacle()
	case len(g.GetChanges()) == 0:
		return "nothing to change"
	}
	return fmt.Sprintf("would change %s, and %s", text.Count(len(g.GetChanges()), "package"), cmp.Or(verbs[g.GetCost()], "cost more"))
}

func versionChange(c *pb.PackageChange) string {
	switch {
	case c.GetBefore() == "":
		return c.GetAfter() + " (new)"
	case c.GetAfter() == "":
		return c.GetBefore() + " (removed)"
	}
	return c.GetBefore() + " -> " + c.GetAfter()
}

// EventMessage is an event's message, and the packages that it tells of.
func EventMessage(e *pb.Event) string {
	var changes []string
	for _, c := range e.GetPackages() {
		changes = append(changes, c.GetName()+" "+versionChange(c))
	}
	if n := e.GetOmittedPackages(); n > 0 {
		changes = append(changes, fmt.Sprintf("and %d more", n))
	}
	if len(changes) == 0 {
		return e.GetMessage()
	}
	return strings.TrimPrefix(e.GetMessage()+"; ", "; ") + "packages: " + strings.Join(changes, ", ")
}

// patch says which upgrades a pool's patch is for, or returns "".
func patch(p *pb.Pool) string {
	switch patch := p.GetPatch(); {
	case patch == nil:
		return ""
	case patch.GetUndo() != "":
		return "undo"
	case len(patch.GetPackages()) > 0 && patch.GetSecurity():
		return "security:" + strings.Join(patch.GetPackages(), ",")
	case len(patch.GetPackages()) > 0:
		return strings.Join(patch.GetPackages(), ",")
	case patch.GetSecurity():
		return "security"
	}
	return "all"
}

// upgrades says how many upgrades wait on a node, or returns "".
func upgrades(n *pb.Node) string {
	if n.GetUpgradeCount() == 0 {
		return ""
	}
	return fmt.Sprintf("%d waiting, %d for security", n.GetUpgradeCount(), n.GetSecurityUpgradeCount())
}
