package rollout

// Outlook is what will hold up the nodes that have yet to take a pool's target, besides the limit on how many go at once.
type Outlook struct {
	Paused bool
	// Outdated means that nodes are ahead of a restored backup's target.
	Outdated bool
	// Upstream are the pools that have yet to finish first.
	Upstream []string
	// Approval means that a step which is still to be passed waits for one.
	Approval bool
	// WindowShut means that nodes which drain or reboot cannot start now.
	WindowShut bool
}

// Outlook says what lies ahead of the rollout.
func (d *Decision) Outlook() Outlook {
	o := Outlook{Paused: d.pool.paused(), Outdated: d.gate.outdated, Upstream: d.pool.Upstream, WindowShut: !d.gate.opens.IsZero()}
	for i, step := range d.pool.Policy.GetSteps() {
		o.Approval = o.Approval || step.GetApprove() && i >= max(d.Progress.Passed, d.Progress.Approved)
	}
	return o
}
