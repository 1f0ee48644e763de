package simulation

import (
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Flaw is what is wrong with a config.
type Flaw string

// The flaws.
const (
	Sound       Flaw = ""
	Unhealthy   Flaw = "fails its health check"
	Firewall    Flaw = "refuses new connections"
	StopsDaemon Flaw = "stops the daemon"
	Panics      Flaw = "panics the kernel"
	// Spoils leaves the service down for a while on other files too, so that a rollback does not converge.
	Spoils Flaw = "spoils its service"
)

// Config is what a hash stands for: two files, and the OS that goes with them.
type Config struct {
	// Content is what the files hold for a want with inputs, and stands for the same Config. Otherwise they hold the hash.
	Content string
	OS      string
	// Cost is that of changing the files to this config's.
	Cost pb.Cost
	Flaw Flaw
	// Tool means that it has that package installed.
	Tool bool
}

// Factory is the hash of what a machine comes with.
const Factory = "factory"

// Stream is a node's end of a session.
type Stream interface {
	Send(*pb.SessionRequest)
	// Close may reach the server late, or never.
	Close()
}

// Surroundings is the rest of the world, to a node.
type Surroundings interface {
	Config(hash string) Config
	// Expand fetches a want's secrets, and makes its Config known.
	Expand(node, hash string, inputs *pb.Inputs) error
	// Mirror is nil in a world without packages.
	Mirror() *Mirror
	// ProvenVersions downloads what an assignment names, which may be nil.
	ProvenVersions(*pb.Blob) map[string]string
	// Dial opens a stream. Broken is called if that ends by itself, and says whether the node was deleted.
	Dial(node string, proof []byte, receive func(*pb.SessionResponse), broken func(deleted bool)) Stream
	// Relies tells that a node does something which it may do only once a phase is on record.
	Relies(node, attempt string, on pb.Phase, to string)
}

// Truth is how a machine really is.
type Truth struct {
	// Files are what its two files hold, and Current the hash that its journal has.
	Files   [2]string
	Current string
	OS      string
	// Serving means that its workloads have started in this boot.
	Serving bool
	Drained bool
	// Disrupted means that it is drained, or has switched and neither kept nor undone that.
	Disrupted bool
	Drifted   bool
	// Packages are those that are installed, and KeptPackages those that its journal has.
	Packages, KeptPackages Versions
	// Keys is its list of revoked keys.
	Keys []*pb.KeyEntry
}

// Node is a machine that runs the daemon's real steps.
type Node interface {
	Truth() Truth
	// Kill stops the daemon for a while, and CutPower the machine.
	Kill(down time.Duration)
	CutPower(down time.Duration)
	// Reinstall makes it a new machine.
	Reinstall()
	// Drift changes a file, Sicken makes a health check fail for a while, and Jam the drain and undrain hooks.
	Drift()
	Sicken(d time.Duration)
	Jam(d time.Duration)
	// Freeze holds the daemon still with its stream open, and Fill fills the disk.
	Freeze(d time.Duration)
	Fill(d time.Duration)
	// Copy starts another machine from a copy of its disk, or returns nil if it is in mid-update.
	Copy() Node
	// Stop frees what it holds.
	Stop()
}

// NewNode makes a machine and switches it on. Importing client/node/simulated sets it.
var NewNode func(w *World, name string, around Surroundings) Node
