package update

import (
	"context"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
)

// The steps that a journal can hold. Their names are part of its format.
const (
	awaitGrant     journal.Step = "await-grant"
	drain          journal.Step = "drain"
	stage          journal.Step = "stage"
	preReboot      journal.Step = "pre-reboot"
	arm            journal.Step = "arm"
	makeWay        journal.Step = "make-way"
	install        journal.Step = "install"
	switchOver     journal.Step = "switch"
	reboot         journal.Step = "reboot"
	act            journal.Step = "activate"
	restartDaemon  journal.Step = "restart-daemon"
	verify         journal.Step = "verify"
	undrainToCheck journal.Step = "undrain-to-check"
	confirm        journal.Step = "confirm"

	restore         journal.Step = "restore"
	restorePackages journal.Step = "restore-packages"
	restoreReboot   journal.Step = "restore-reboot"
	restoreActivate journal.Step = "restore-activate"
	restoreDaemon   journal.Step = "restore-daemon"
	restoreRest     journal.Step = "restore-rest"
	restoreVerify   journal.Step = "restore-verify"
	discard         journal.Step = "discard"
	undrain         journal.Step = "undrain"
)

// What the daemon does between steps, when next says so. These are never in the journal.
const (
	rest         journal.Step = ""
	fetch        journal.Step = "fetch"
	clearReport  journal.Step = "clear-report"
	takeGrant    journal.Step = "take-grant"
	keep         journal.Step = "keep"
	giveUp       journal.Step = "give-up"
	killPackages journal.Step = "kill-packages"
	skipDrain    journal.Step = "skip-drain"
	undrainAlone journal.Step = "undrain-alone"
)

// step is a row of the table: what is done, and the steps that may follow. Besides those, any step can fail and lead to
// restore, or be given up and lead to discard.
type step struct {
	name journal.Step
	do   func(*Updater, context.Context, journal.Attempt) error
	then []journal.Step
}

var steps []step

func init() { // The steps refer to the table in their turn.
	then := func(names ...journal.Step) []journal.Step { return names }
	steps = []step{
		// The way forward. Each step begins only when every acknowledgement so far has its receipt.
		{awaitGrant, nil, then(drain, stage, undrain)},
		{takeGrant, (*Updater).takeGrant, nil},
		{drain, (*Updater).drain, then(stage)},
		{skipDrain, (*Updater).endDrain, nil},
		{stage, (*Updater).stage, then(preReboot, arm)},
		{preReboot, (*Updater).preReboot, then(arm)},
		{arm, (*Updater).arm, then(makeWay, switchOver, drain)},
		{makeWay, (*Updater).makeWay, then(install)},
		{install, (*Updater).install, then(switchOver)},
		{killPackages, (*Updater).killPackages, nil},
		{switchOver, (*Updater).switchOver, then(reboot, act)},
		{reboot, (*Updater).reboot, then(act, switchOver)},
		// From here on, another boot leads back to act, or if it lacks the new system, to switchOver.
		{act, (*Updater).act, then(restartDaemon, verify, act, switchOver)},
		{restartDaemon, (*Updater).restartDaemon, then(verify, act, switchOver)},
		{verify, (*Updater).verify, then(confirm, undrainToCheck, act, switchOver)},
		{undrainToCheck, (*Updater).undrainToCheck, then(verify, act, switchOver)},
		{confirm, (*Updater).confirm, then(undrain, act, switchOver)},
		{keep, (*Updater).keep, nil},

		// The way back, and the end. These wait for no server.
		{restore, (*Updater).restore, then(restorePackages, restoreReboot, restoreActivate)},
		{restorePackages, (*Updater).restorePackages, then(restoreReboot, restoreActivate)},
		{restoreReboot, (*Updater).restoreReboot, then(restoreActivate)},
		{restoreActivate, (*Updater).restoreActivate, then(restoreDaemon, restoreRest, restoreVerify)},
		{restoreDaemon, (*Updater).restoreDaemon, then(restoreRest, restoreVerify)},
		{restoreRest, (*Updater).restoreRest, nil},
		{restoreVerify, (*Updater).restoreVerify, then(undrain, rest)},
		{discard, (*Updater).discard, then(undrain)},
		{undrain, (*Updater).undrain, then(rest)},
	}
}

func stepNamed(name journal.Step) (step, bool) {
	i := slices.IndexFunc(steps, func(s step) bool { return s.name == name })
	if i < 0 {
		return step{}, false
	}
	return steps[i], true
}

// follows says whether the table lets one step come after another.
func follows(last, next journal.Step) bool {
	s, known := stepNamed(last)
	return !known || next == restore || next == discard || slices.Contains(s.then, next)
}
