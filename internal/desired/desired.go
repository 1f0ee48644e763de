// Package desired says what a spec asks of a machine, as entries keyed by kind and name. The node's plan and the server's
// forecast both start from it, so they cannot read a spec in two ways. It does no I/O, and knows nothing of any machine.
package desired

import (
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// State is all that a spec asks for.
type State struct {
	// Paths are by the path as the config spells it, whichever section names it.
	Paths map[string]Path
	// Units, Packages, Users and Groups are by name.
	Units         map[string]*pb.Unit
	Packages      map[string]*pb.Package
	Users, Groups map[string]Account
	// Spec has what is not a list of entries: the OS and the kernel's arguments.
	Spec *pb.MachineSpec
}

// Of returns what a spec asks for. A nil spec asks for nothing.
func Of(spec *pb.MachineSpec) *State {
	s := &State{
		Paths:    paths(spec),
		Units:    map[string]*pb.Unit{},
		Packages: map[string]*pb.Package{},
		Users:    map[string]Account{},
		Groups:   map[string]Account{},
		Spec:     spec,
	}
	for _, unit := range spec.GetUnits() {
		s.Units[unit.GetName()] = unit
	}
	for _, p := range spec.GetPackages() {
		s.Packages[p.GetName()] = p
	}
	for _, u := range spec.GetUsers() {
		s.Users[u.GetName()] = user(u)
	}
	for _, g := range spec.GetGroups() {
		s.Groups[g.GetName()] = group(g)
	}
	return s
}
