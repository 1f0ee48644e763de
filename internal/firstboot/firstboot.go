// Package firstboot is what a served Ignition config leaves on a machine for the daemon. The server and the daemon may be of
// different releases, so nothing here changes, and fields are only added. It does no I/O.
package firstboot

// The files, which the daemon removes once it has no more use for them.
const (
	Dir        = "/var/lib/lockstep"
	TokenFile  = Dir + "/join-token"
	RecordFile = Dir + "/first-boot.json"
)

// Hold names a drop-in that keeps a service from starting before the daemon has written its templates and secrets. The record
// has it, with the rule for its removal.
const Hold = "zz-lockstep-first-boot.conf"

// Marker names a user and a group that Ignition makes before the config's own. New accounts go to the end of /etc/passwd and
// /etc/group, so those below the marker are the ones that the machine did not come with.
const Marker = "lockstep-first-boot"

// MarkerID is outside the ranges from which useradd and systemd give out ids, so the marker shifts no other account's.
const MarkerID = 61100

// Record says what Ignition was told to do, so that the daemon does not take that for the machine's own.
type Record struct {
	// Config is the rendered config's name.
	Config string `json:"config"`
	// Spec is its serialized MachineSpec, less what was left to the daemon.
	Spec []byte `json:"spec"`
	// Appended holds, by path, what was added to the end of each file that has no contents in the config, less the
	// remote fragments.
	Appended map[string][]byte `json:"appended,omitempty"`
}
