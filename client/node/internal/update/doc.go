// Package update takes a node through the phases of an attempt.
//
// The journal names the step that is to be done. A step may be cut short anywhere and done again, and its last act is to
// journal the next one. Nothing else is remembered, so a restart alone changes nothing.
//
// The table in steps.go has the steps and their successors. Three pure functions decide. next chooses each move from the journal
// and the latest assignment, decideBoot says which files go with the system that booted, and activate.Diff says how the units
// differ from what must hold.
//
// The plan is made again at the grant, at staging, and just before the switch. What packages make of a machine is known only once
// they are installed, so a plan that changes packages is provisional. It fixes the cost and the package transaction, and the rest
// is planned once more afterwards.
//
// A rollback puts back all that it can, reloads or reboots, and then keeps trying the rest. It goes round once more if the
// update's files show again afterwards, as on a file system that the bad boot lacked. It goes on while a failed unit's log is
// sent, and only its reboot waits for that log, for a second at most.
//
// The daemon asks logind for a reboot. Where logind or the bus does not run, as early in boot or in emergency mode, it starts
// reboot.target itself.
//
// If a soft reboot overtakes the update's real reboot, the real one follows before any workload starts.
package update
