package show

import (
	"cmp"
	"io"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/findings"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Updated says whether a node is at rest on its target.
func Updated(n *pb.Node) bool {
	return n.GetTarget() != "" && n.GetCurrent() == n.GetTarget() && !n.GetInputsPending() && n.GetSlotPool() == "" &&
		!n.GetFailed() && !n.GetRebootPending() && !n.GetPatchPending() && !n.GetTwoMachines()
}

// Stuck says whether a node's drain, undrain or rollback is failing, or its daemon waits for something that hangs.
func Stuck(n *pb.Node) bool {
	switch n.GetProblem() {
	case pb.Problem_PROBLEM_UNSPECIFIED, pb.Problem_PROBLEM_BLOCKED, pb.Problem_PROBLEM_NOT_HEALTHY_YET,
		pb.Problem_PROBLEM_POSTPONED, pb.Problem_PROBLEM_REBOOT_WAITS:
		return false
	}
	return true
}

// NodeState is the one word that matters most about a node.
func NodeState(n *pb.Node) string {
	switch {
	case n.GetTwoMachines():
		return "Cloned"
	case n.GetFailed():
		return "Failed"
	case n.GetSlotPool() != "":
		return "Updating"
	case n.GetHeldBy() != "":
		return "Held"
	case !n.GetConnected():
		return "Offline"
	case n.GetPool() == "":
		return "NoPool"
	case n.GetProblem() == pb.Problem_PROBLEM_BLOCKED:
		return "Blocked"
	case n.GetProblem() == pb.Problem_PROBLEM_STUCK:
		return "Stuck"
	case n.GetProblem() == pb.Problem_PROBLEM_POSTPONED:
		return "Postponed"
	case n.GetUnhealthy() != "":
		return "Unhealthy"
	case Updated(n):
		return "Updated"
	}
	return "Waiting"
}

// Nodes lists nodes.
func Nodes(nodes []*pb.Node, wide bool, now time.Time) Table {
	t := Table{Header: []string{"NAME", "POOL", "STATE", "PHASE", "SINCE"}}
	if wide {
		t.Header = append(t.Header, "CONNECTED", "COST", "CURRENT", "TARGET", "VERSION", "LABELS",
			"HOSTNAME", "ADDRESS", "OS", "KERNEL", "ARCH", "CPUS", "MEMORY_MIB", "REBOOT_REQUIRED")
	}
	t.Header = append(t.Header, "MESSAGE")
	for _, n := range nodes {
		cells := []string{n.GetName(), n.GetPool(), NodeState(n), phase.Name(n.GetPhase()), age(n.GetPhaseTime(), now)}
		if wide {
			cells = append(cells, yesNo(n.GetConnected()), disruption.CostName(n.GetCost()), n.GetCurrent(), n.GetTarget(),
				n.GetVersion(), Labels(n.GetLabels()))
			facts := n.GetFacts()
			cells = append(cells, facts["hostname"], facts["address"], strings.TrimSpace(facts["os"]+" "+facts["os_version"]),
				facts["kernel"], facts["arch"], facts["cpus"], facts["memory_mib"], facts["reboot_required"])
		}
		t.add(n.GetName(), append(cells, n.GetMessage())...)
	}
	return t
}

// Removed adds rows to a table of nodes for those that a watch no longer covers.
func Removed(t Table, names []string) Table {
	for _, name := range names {
		cells := make([]string, len(t.Header))
		cells[0], cells[2] = name, "Removed"
		t.add(name, cells...)
	}
	return t
}

// Node describes a node.
func Node(w io.Writer, n *pb.Node, now time.Time) {
	var host, reboot, patch, inputs string
	if n.GetInputsPending() {
		inputs = "a change of its values, labels or secrets"
	}
	if n.GetPatchPending() {
		patch = "pending"
	}
	if n.GetRebootPending() {
		reboot = "pending"
	}
	if n.GetCapabilities().GetSandbox() {
		host = "sandbox"
	}
	tools, found := n.GetCapabilities(), Table{Header: findings.Header}
	for _, f := range n.GetFindings() {
		tools = nil // The findings name them.
		found.add("", findings.Row(f)...)
	}
	fields(w,
		[2]string{"Name", n.GetName()},
		[2]string{"Pool", cmp.Or(n.GetPool(), none)},
		[2]string{"State", NodeState(n)},
		[2]string{"Message", n.GetMessage()},
		[2]string{"Connected", yesNo(n.GetConnected())},
		[2]string{"Current", cmp.Or(n.GetCurrent(), none)},
		[2]string{"Target", cmp.Or(n.GetTarget(), none)},
		[2]string{"Yet to take", inputs},
		[2]string{"Phase", phase.Name(n.GetPhase())},
		[2]string{"Since", moment(n.GetPhaseTime(), now)},
		[2]string{"Cost", disruption.CostName(n.GetCost())},
		[2]string{"Slot in", n.GetSlotPool()},
		[2]string{"Held by", n.GetHeldBy()},
		[2]string{"Rolling reboot", reboot},
		[2]string{"Patch", patch},
		[2]string{"Upgrades", upgrades(n)},
		[2]string{"Upgraded also by", strings.Join(n.GetUpdaters(), ", ")},
		[2]string{"Version", n.GetVersion()},
		[2]string{"Host", host},
		[2]string{"Boot loader", tools.GetBootLoader()},
		[2]string{"OS backend", tools.GetOsBackend()},
		[2]string{"Packages", tools.GetPackageManager()},
		[2]string{"Platform", n.GetCapabilities().GetPlatform()},
		[2]string{"Boot id", n.GetBootId()},
		[2]string{"Joined", moment(n.GetJoinTime(), now)},
	)
	section(w, "Cause", list(Culprit(n.GetCulprit())))
	section(w, "What can be managed", found)
	section(w, "Labels", list(labelPairs(n.GetLabels())))
	section(w, "Facts", list(labelPairs(n.GetFacts())))
	section(w, "Checks that failed before its latest attempt", list(n.GetFailingChecks()))
	section(w, "Drifted", list(n.GetDrifted()))
	for _, log := range n.GetFailureLogs() {
		failureLog(w, log.GetLog(), log.GetRollback(), "")
	}
	heldPlan(w, n)
}

// Events lists events. A row's name is its node's.
func Events(events []*pb.Event) Table {
	t := Table{Header: []string{"TIME", "NODE", "PHASE", "CONFIG", "REVISION", "MESSAGE"}}
	for _, e := range events {
		var revision string
		if e.GetRevision() > 0 {
			revision = number(e.GetRevision())
		}
		t.add(e.GetNode(), clock(e.GetTime()), e.GetNode(), phase.Name(e.GetPhase()), Short(e.GetConfig()), revision, EventMessage(e))
	}
	return t
}

// Tokens lists join tokens.
func Tokens(tokens []*pb.Token, now time.Time) Table {
	t := Table{Header: []string{"ID", "STATE", "EXPIRES", "USES", "AUTHOR", "LABELS"}}
	for _, token := range tokens {
		state, uses := "Valid", "unlimited"
		if token.GetMaxUses() > 0 {
			uses = number(token.GetUses()) + "/" + number(token.GetMaxUses())
		}
		if token.GetReplace() != "" {
			uses += " as " + token.GetReplace()
		}
		if token.GetHold() {
			uses += ", held"
		}
		switch {
		case token.GetRevokedBy() != "":
			state = "Revoked"
		case token.GetMaxUses() > 0 && token.GetUses() >= token.GetMaxUses():
			state = "Spent"
		case !token.GetExpireTime().AsTime().After(now):
			state = "Expired"
		}
		t.add(token.GetId(), token.GetId(), state, clock(token.GetExpireTime()), uses, token.GetAuthor(), Labels(token.GetLabels()))
	}
	return t
}
