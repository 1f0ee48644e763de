package host

import (
	"context"
	"slices"
)

// Release is one version of a package on a machine. In the zero value, the package is not installed.
type Release struct {
	Version string `json:"version,omitempty"`
	// Automatic means that it is installed only because another package needs it.
	Automatic bool `json:"automatic,omitempty"`
	// Archive names the file in the manager's store that installs it. It is empty if that could not be had.
	Archive string `json:"archive,omitempty"`
}

// PackageChange is one package before and after a transaction. If the versions are equal, only its mark changes.
type PackageChange struct {
	// Name has an architecture only if that is not the machine's own. A package of which several versions are installed side
	// by side, as a kernel's rpm is, has one change for each version that comes or goes.
	Name   string  `json:"name"`
	Before Release `json:"before,omitzero"`
	After  Release `json:"after,omitzero"`
}

// Transaction is a change of packages that has been resolved.
type Transaction struct {
	// Changes are sorted by name.
	Changes []PackageChange `json:"changes,omitempty"`
	// Saved names what the manager keeps of the machine from before the changes, such as its configuration files.
	Saved string `json:"saved,omitempty"`
	// Secret is the request's.
	Secret []string `json:"secret,omitempty"`
	// Undo means that the changes are another transaction's, reversed.
	Undo bool `json:"undo,omitempty"`
}

// Reverse returns the transaction that undoes this one.
func (t Transaction) Reverse() Transaction {
	t.Changes, t.Undo = slices.Clone(t.Changes), !t.Undo
	for i, c := range t.Changes {
		t.Changes[i].Before, t.Changes[i].After = c.After, c.Before
	}
	return t
}

// Upgrade selects installed packages to upgrade. A package that is held is always left alone.
type Upgrade struct {
	// Security takes only the upgrades that the distribution marks so.
	Security bool
	// Only limits it to some packages, and what they need. Those that the machine lacks are passed over.
	Only []string
}

// PackageRequest is what should become of a machine's packages.
type PackageRequest struct {
	// Install has the packages that must be installed, each with its version. An empty version is the one that is installed,
	// or else the one that the manager prefers. Upgrade leaves a package with a version alone.
	Install map[string]string
	// Remove has the packages that must not be installed.
	Remove []string
	// Own are the packages that Lockstep installed. Those in Install end as manual. The others go, unless a package that stays
	// needs them, and then they end as automatic.
	Own []string
	// Restore has the packages that Lockstep removed, as they were. They come back unless they conflict with what stays.
	Restore map[string]Release
	// Upgrade is set for a patch.
	Upgrade *Upgrade
	// Proven has the versions that other nodes were granted. A package that is installed or upgraded gets that version and no
	// other, unless Install gives one. If the machine has that version or a later one, the package stays as it is.
	Proven map[string]string
	// AllowIrreversible goes on without the archives of old versions that cannot be had.
	AllowIrreversible bool
	// Secret are the files that hold one. No copy of them is kept, since it would outlast a rotation.
	Secret []string
}

// Tree is a machine's files as an update will leave them.
type Tree interface {
	// List returns the names in a directory, and may include some that will hold nothing.
	List(dir string) []string
	// Text returns a file's bytes, and none for anything else.
	Text(ctx context.Context, name string) (string, error)
}

// InstalledPackage is a package that a machine has.
type InstalledPackage struct {
	Name string
	Release
	Held bool
}

// WaitingUpgrade is a later version of an installed package, which a repository offers.
type WaitingUpgrade struct {
	Name, Version string
	Security      bool
}

// Packages is the machine's package manager. Its methods may be called at the same time. Only Apply and Abort change the machine.
type Packages interface {
	// Name is "apt", "dnf" or "dnf5". Platform is the OS release and the architecture, such as "debian 12 amd64".
	Name() string
	Platform() string

	// Installed lists the packages that are wholly installed, by name. It is cheap while the database does not change.
	Installed(ctx context.Context) ([]InstalledPackage, error)
	// Waiting lists upgrades by name, those of held packages too. It reads the repositories' indexes anew only if asked to.
	Waiting(ctx context.Context, refresh bool) ([]WaitingUpgrade, error)
	// Updaters lists the programs that are set to upgrade packages by themselves.
	Updaters(ctx context.Context) ([]Updater, error)

	// Resolve works a request out against the repositories and keys in a tree, and downloads no package. It uses the network
	// only if something is to be installed or upgraded. Its error says in words why the machine cannot take the request.
	Resolve(ctx context.Context, request PackageRequest, tree Tree) (Transaction, error)
	// Fetch is Resolve that also stores the archives of both sides, so that neither Apply nor its reverse needs a network.
	Fetch(ctx context.Context, request PackageRequest, tree Tree) (Transaction, error)
	// Verify says, with no network, why a fetched transaction could not be applied now: the packages are no longer as before
	// it, an archive is lost, another program holds the lock, or there is too little room.
	Verify(ctx context.Context, t Transaction) error
	// Contents lists the paths, other than directories, that a release of a fetched transaction installs.
	Contents(ctx context.Context, name string, r Release) ([]string, error)
	// Unedited lists the paths at which the given contents would be an installed package's own configuration file.
	Unedited(ctx context.Context, contents map[string][]byte) ([]string, error)

	// Apply takes the packages to a transaction's After, from any state between its two sides, and starts and stops no service.
	// The work goes on in a unit of its own if ctx ends. Apply first waits for any such work, and repairs what was cut short.
	Apply(ctx context.Context, t Transaction) error
	// Check says how the packages differ from a transaction's After, or that the database is not whole.
	Check(ctx context.Context, t Transaction) error
	// Wait returns once no work of Apply's goes on, and Abort ends that work by force.
	Wait(ctx context.Context) error
	Abort(ctx context.Context) error

	// Keep deletes from the store all that neither some transactions, in either direction, nor some releases need. It may also
	// keep the archives of installed versions that could not be had again.
	Keep(ctx context.Context, transactions []Transaction, releases []Release) error
}
