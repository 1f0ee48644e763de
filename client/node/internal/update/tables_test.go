package update

import (
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestEverySuccessorIsAStepThatLeadsToRest(t *testing.T) {
	ends := map[journal.Step]bool{rest: true}
	for range steps {
		for _, s := range steps {
			for _, next := range s.then {
				ends[s.name] = ends[s.name] || ends[next]
			}
		}
	}
	for _, s := range steps {
		for _, next := range s.then {
			if !ends[next] && next != restoreRest { // That one leads to restore, as any step may.
				t.Errorf("%s is followed by %q, from which no way leads to rest", s.name, next)
			}
		}
	}
	if follows(drain, switchOver) || follows(restoreActivate, undrain) || !follows(verify, restore) {
		t.Error("the table must not let the switch or the undrain skip a check, and must let a check fail")
	}
}

func TestNext(t *testing.T) {
	old, target := &pb.RenderedRef{Name: "old", Hash: "1"}, &pb.RenderedRef{Name: "new", Hash: "2"}
	idle := journal.State{Current: journal.RefOf(old)}
	at := func(step journal.Step, p pb.Phase, unreceipted ...journal.Ack) journal.State {
		s := idle
		s.Attempt, s.Outbox = journal.Attempt{ID: "a", Target: journal.RefOf(target), Step: step, Phase: p, Cost: pb.Cost_COST_REBOOT}, unreceipted
		return s
	}
	undoing, drifted := at(restore, phase.Failed, journal.Ack{}), idle
	undoing.Attempt.Outcome, drifted.Drifted = phase.RolledBack, []string{"/etc/a"}
	waiting := &pb.Assignment{Target: target, Attempt: "a"}
	granted := &pb.Assignment{Target: target, Attempt: "a", Grant: &pb.Grant{Attempt: "a"}}
	for _, c := range []struct {
		name     string
		state    journal.State
		assigned *pb.Assignment
		want     journal.Step
	}{
		{"no server", idle, nil, rest},
		{"on its target", idle, &pb.Assignment{Target: old}, rest},
		{"a new target", idle, &pb.Assignment{Target: target}, fetch},
		{"a target that it has failed on", idle, &pb.Assignment{Target: target, Barred: true}, rest},
		{"drift to report", drifted, &pb.Assignment{Target: old}, rest},
		{"drift to repair", drifted, &pb.Assignment{Target: old, Rollout: &pb.RolloutPolicy{Drift: pb.DriftPolicy_DRIFT_POLICY_REPAIR}}, fetch},
		{"no grant", at(awaitGrant, phase.Fetched), waiting, rest},
		{"another attempt's grant", at(awaitGrant, phase.Fetched), &pb.Assignment{Target: target, Attempt: "a", Grant: &pb.Grant{Attempt: "b"}}, rest},
		{"its grant", at(awaitGrant, phase.Fetched), granted, takeGrant},
		{"no receipt", at(stage, phase.Drained, journal.Ack{}), granted, rest},
		{"a receipt, and then no server", at(stage, phase.Drained), nil, stage},
		{"a server that lacks the attempt", at(stage, phase.Drained), &pb.Assignment{Target: target}, giveUp},
		{"a new target before the switch", at(stage, phase.Drained), &pb.Assignment{Target: old, Attempt: "a"}, giveUp},
		{"a new target after it", at(verify, phase.Rebooting), &pb.Assignment{Target: old, Attempt: "a"}, verify},
		{"not confirmed", at(confirm, phase.Verified, journal.Ack{}), granted, confirm},
		{"confirmed", at(confirm, phase.Verified), granted, keep},
		{"released", at(verify, phase.Rebooting), &pb.Assignment{Target: target, Attempt: "a", Release: true}, giveUp},
		{"a rollback waits for no one", undoing, nil, restore},
	} {
		if got := next(c.state, c.assigned).step; got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestDecideBoot(t *testing.T) {
	at := func(step journal.Step, boots journal.Boots) journal.Attempt {
		return journal.Attempt{Step: step, Cost: pb.Cost_COST_REBOOT, Boots: boots, Switch: journal.Switch{Written: step != switchOver}}
	}
	var first journal.Boots
	oldFiles, newFiles := map[side]bool{oldSide: true}, map[side]bool{newSide: true}
	fellBack := bootFacts{changesSystem: true, oldSystem: true, inPlace: newFiles}
	for _, c := range []struct {
		name    string
		attempt journal.Attempt
		facts   bootFacts
		want    bootDecision
	}{
		{"the planned boot", at(reboot, first), bootFacts{newSystem: true, inPlace: newFiles}, bootDecision{side: newSide}},
		{"what differs after it is drift", at(reboot, first), bootFacts{newSystem: true}, bootDecision{side: newSide}},
		{"a switch that was cut short is finished", at(switchOver, first), bootFacts{newSystem: true}, bootDecision{side: newSide, repair: true}},
		{"another boot is checked again", at(confirm, first), bootFacts{newSystem: true, inPlace: newFiles}, bootDecision{verdict: checkAgain, side: newSide}},
		{"the old system gets the old files", at(reboot, first), fellBack, bootDecision{side: oldSide, repair: true, again: true, stay: true}},
		{"but reboots for them only once", at(reboot, journal.Boots{Repaired: oldSide}), fellBack, bootDecision{side: oldSide, repair: true, stay: true}},
		{"a new OS gets the new files", at(reboot, first), bootFacts{changesOS: true, changesSystem: true, newOS: true, newSystem: true, inPlace: oldFiles},
			bootDecision{side: newSide, repair: true, again: true, stay: true}},
		{"a lost trial is made again", at(verify, first), bootFacts{changesOS: true, changesSystem: true, oldSystem: true, inPlace: oldFiles},
			bootDecision{verdict: switchAgain, side: oldSide, stay: true, untouched: true}},
		{"but not for ever", at(verify, journal.Boots{Reboots: maxReboots}), fellBack,
			bootDecision{verdict: wrongSystem, side: oldSide, repair: true, again: true, stay: true}},
		{"a boot loop", at(verify, journal.Boots{Seen: maxBoots}), bootFacts{newSystem: true, inPlace: newFiles},
			bootDecision{verdict: bootLoop, side: oldSide, repair: true, again: true}},
	} {
		if got := decideBoot(c.attempt, c.facts); got != c.want {
			t.Errorf("%s:\n got %+v\nwant %+v", c.name, got, c.want)
		}
	}
}
