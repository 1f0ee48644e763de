package show

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// heldPlan prints what a held node would change on its machine.
func heldPlan(w io.Writer, n *pb.Node) {
	p, title := n.GetPlan(), "Plan"
	if !n.GetConnected() {
		title = "Plan, as it was when the node went offline"
	}
	switch {
	case n.GetHeldBy() == "" || p == nil && !Updated(n):
		return
	case p == nil:
		fmt.Fprintf(w, "\n%s: nothing to change\n", title)
		return
	case p.GetObstacle() != "":
		fmt.Fprintf(w, "\n%s: the machine cannot take its target: %s\n", title, text.Line(p.GetObstacle()))
		return
	}
	fmt.Fprintf(w, "\n%s: %s\n", title, text.Line(p.GetMessage()))
	changes := Table{Header: []string{"CHANGE", "KIND", "NAME", "COST", "RULE", "DETAIL"}}
	for _, c := range p.GetChanges() {
		changes.add(c.GetName(), enumWords(c.GetEffect(), "NODE_CHANGE_EFFECT_"), enumWords(c.GetSubject(), "NODE_CHANGE_SUBJECT_"),
			c.GetName(), disruption.CostName(c.GetCost()), cmp.Or(c.GetRule(), "no rule"), c.GetDetail())
	}
	(&Columns{Indent: "  "}).Write(w, changes)
	if p.GetOmitted() > 0 {
		fmt.Fprintf(w, "  and %d more, none of which costs more than the last\n", p.GetOmitted())
	}
	var actions []string
	if p.GetCost() >= pb.Cost_COST_DRAIN {
		actions = append(actions, "drain")
	}
	for _, action := range p.GetActions() {
		actions = append(actions, enumWords(action.GetType(), "ACTION_TYPE_")+" "+action.GetUnit()+strings.Join(action.GetCommand(), " "))
	}
	if p.GetCost() >= pb.Cost_COST_REBOOT {
		actions = append(actions, "reboot")
	}
	section(w, "Actions", list(actions))
}

func enumWords(value fmt.Stringer, prefix string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(value.String(), prefix)), "_", "-")
}
