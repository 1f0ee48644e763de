// Package findings says what can be managed on a machine, part by part. A node sends, and the server stores, only the findings that
// do not follow from the rest of its capabilities. The package does no I/O.
package findings

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// The parts of a machine.
const (
	Systemd    = pb.HostPart_HOST_PART_SYSTEMD
	Daemon     = pb.HostPart_HOST_PART_DAEMON
	Etc        = pb.HostPart_HOST_PART_ETC
	Packages   = pb.HostPart_HOST_PART_PACKAGES
	BootLoader = pb.HostPart_HOST_PART_BOOT_LOADER
	OS         = pb.HostPart_HOST_PART_OS
	Fallback   = pb.HostPart_HOST_PART_FALLBACK
	Updaters   = pb.HostPart_HOST_PART_UPDATERS
	SSHD       = pb.HostPart_HOST_PART_SSHD
	SELinux    = pb.HostPart_HOST_PART_SELINUX
	Sandbox    = pb.HostPart_HOST_PART_SANDBOX
)

// How a part can stand.
const (
	OK      = pb.PartState_PART_STATE_OK
	Unused  = pb.PartState_PART_STATE_UNUSED
	Limited = pb.PartState_PART_STATE_LIMITED
	Fatal   = pb.PartState_PART_STATE_FATAL
)

// maxDetail bounds what a node says of one part.
const maxDetail = 512

var (
	labels = map[pb.HostPart]string{
		Systemd: "systemd", Daemon: "daemon", Etc: "/etc", Packages: "packages", BootLoader: "boot loader", OS: "OS image",
		Fallback: "fallback", Updaters: "other updaters", SSHD: "sshd", SELinux: "SELinux", Sandbox: "sandbox",
	}
	words = map[pb.PartState]string{OK: "ok", Unused: "unused", Limited: "limited", Fatal: "fatal"}
)

// Header names the columns of Row.
var Header = []string{"PART", "STATE", "DETAIL"}

// Row returns a finding as a table shows it.
func Row(f *pb.Finding) []string {
	return []string{labels[f.GetPart()], words[f.GetState()], text.Line(f.GetDetail())}
}

// New returns a finding.
func New(part pb.HostPart, state pb.PartState, detail string) *pb.Finding {
	return &pb.Finding{Part: part, State: state, Detail: detail}
}

// usual returns what a machine with some capabilities finds if all is well.
func usual(can *pb.Capabilities) []*pb.Finding {
	if can.GetSandbox() {
		return []*pb.Finding{New(Sandbox, OK, "this is no real machine: a stand-in plays systemd, accounts, packages, the boot loader and the OS")}
	}
	named := func(part pb.HostPart, name, otherwise string) *pb.Finding {
		if name == "" {
			return New(part, Unused, otherwise)
		}
		return New(part, OK, name)
	}
	return []*pb.Finding{
		New(Systemd, OK, "runs this machine"),
		New(Daemon, OK, "/usr/bin/lockstep-node"),
		New(Etc, OK, "lasts through a reboot"),
		named(Packages, can.GetPackageManager(), "they come with the OS image, or as a config's extensions"),
		named(BootLoader, can.GetBootLoader(), "none"),
		named(OS, can.GetOsBackend(), "ostree does not boot this machine, so a config cannot name its OS"),
		New(Fallback, OK, "a trial boot that fails is followed by the old system"),
		New(Updaters, OK, "none is on"),
		New(SSHD, OK, "reads the keys that a config gives"),
		New(SELinux, Unused, "off"),
	}
}

// All returns a finding for each part, or nil if the node has not looked.
func All(can *pb.Capabilities) []*pb.Finding {
	if !can.GetChecked() && !can.GetSandbox() {
		return nil
	}
	all := usual(can)
	for _, f := range can.GetUnusual() {
		if i := index(all, f.GetPart()); i >= 0 {
			all[i] = f
		}
	}
	return all
}

// Unusual returns what is worth keeping of some findings, printable and bounded: at most one for each known part, and none that
// follows from the capabilities.
func Unusual(can *pb.Capabilities, found []*pb.Finding) (kept []*pb.Finding) {
	for _, expected := range usual(can) {
		i := index(found, expected.GetPart())
		if i < 0 || words[found[i].GetState()] == "" {
			continue
		}
		detail := text.Clip(text.Line(text.Clip(found[i].GetDetail(), maxDetail)), maxDetail)
		if f := New(found[i].GetPart(), found[i].GetState(), detail); !proto.Equal(f, expected) {
			kept = append(kept, f)
		}
	}
	return kept
}

func index(all []*pb.Finding, part pb.HostPart) int {
	return slices.IndexFunc(all, func(f *pb.Finding) bool { return f.GetPart() == part })
}
