package host

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Boot is the running kernel.
type Boot interface {
	// ID differs from one boot to the next. A soft reboot counts too, since it starts every service anew; see SameKernel.
	ID(ctx context.Context) (string, error)
	// Arguments returns the kernel's, without those that the boot loader adds for one boot.
	Arguments(ctx context.Context) ([]string, error)
	// FIPS says whether the machine runs in FIPS mode, which is fixed when it is installed.
	FIPS(ctx context.Context) (bool, error)
	// Inhibited says which program holds a lock that asks for no reboot now. It returns nil if that cannot be known.
	Inhibited(ctx context.Context) error
	// Reboot starts the kernel anew, whatever Inhibited says. It returns only with an error, which may be ErrRebooted.
	Reboot(ctx context.Context) error
	// GoingDown says whether a shutdown has been asked for, and waits for programs to get ready.
	GoingDown(ctx context.Context) bool
}

// BootID returns a Boot's ID from the kernel's id, and the number of soft reboots since the kernel started.
func BootID(kernel string, softReboots uint32) string {
	if softReboots == 0 {
		return kernel
	}
	return fmt.Sprintf("%s+%d", kernel, softReboots)
}

// KernelID returns the kernel's part of a Boot's ID.
func KernelID(boot string) string {
	kernel, _, _ := strings.Cut(boot, "+")
	return kernel
}

// SameKernel says whether nothing but soft reboots lies between two boots. Those change no kernel, arguments or deployment.
func SameKernel(a, b string) bool { return KernelID(a) == KernelID(b) }

// Deployment is a bootable OS.
type Deployment struct {
	Image           string   `json:"image,omitempty"`
	ExtensionsImage string   `json:"extensionsImage,omitempty"`
	Extensions      []string `json:"extensions,omitempty"`
	KernelType      string   `json:"kernelType,omitempty"`
}

// Equal says whether two deployments are the same.
func (d Deployment) Equal(other Deployment) bool {
	return SameImage(d.Image, other.Image) && d.ExtensionsImage == other.ExtensionsImage && d.KernelType == other.KernelType &&
		slices.Equal(d.Extensions, other.Extensions)
}

// SameImage says whether two names are of one image. Beside a digest, a tag is only a remark.
func SameImage(a, b string) bool { return WithoutTag(a) == WithoutTag(b) }

var tagBesideDigest = regexp.MustCompile(`(/[^/:]+):[^/:@]+@`)

// WithoutTag turns REGISTRY/NAME:TAG@DIGEST into REGISTRY/NAME@DIGEST. The library that pulls an OS refuses a name with both.
func WithoutTag(image string) string { return tagBesideDigest.ReplaceAllString(image, "$1@") }

func (d Deployment) String() string {
	if layers := strings.TrimSpace(d.KernelType + " " + strings.Join(d.Extensions, " ")); layers != "" {
		return d.Image + " with " + layers
	}
	return d.Image
}

// System is what a boot is to run. A nil part stays as it is.
type System struct {
	OS        *Deployment `json:"os,omitempty"`
	Arguments *Arguments  `json:"arguments,omitempty"`
	// Kernel means that packages change which kernel the boot loader prefers.
	Kernel bool `json:"kernel,omitempty"`
	// NoFallback means that the system gets no trial, and is that of every boot from its first.
	NoFallback bool `json:"noFallback,omitempty"`
	// Files are given to Pull alone.
	Files PlannedFiles `json:"-"`
}

// PlannedFiles are a machine's files as an update will leave them. Links are followed.
type PlannedFiles interface {
	// Read returns fs.ErrNotExist if there will be no such file.
	Read(ctx context.Context, name string) ([]byte, error)
	// List returns the names in a directory, with those that the update removes.
	List(ctx context.Context, dir string) ([]string, error)
}

// FallbackPrefix begins the names of Fallback's copies in /boot. No generator of entries takes them for a kernel.
const FallbackPrefix = "lockstep-fallback-"

// Fallback keeps the kernel that has booted so far, while packages bring another.
type Fallback interface {
	// Possible says why the machine could not give a new kernel just one boot.
	Possible(ctx context.Context) error
	// Hold makes a copy of the present kernel that of every boot but a trial, whatever the packages do, until Release.
	Hold(ctx context.Context) error
	Release(ctx context.Context) error
	// Booted says whether that copy runs.
	Booted(ctx context.Context) (bool, error)
	// Flush makes what packages or a config have written to /boot readable for the boot loader, also after a power cut.
	Flush(ctx context.Context) error
	// Script is the file in which the boot loader is told of a trial, for the OS's too, or "" if there is none.
	Script() string
}

// Updater is a unit other than Lockstep's that changes the OS.
type Updater struct {
	Unit string
	// Remedy says how to switch it off.
	Remedy string
}

// Loader chooses what the machine boots. The OS and the kernel's arguments go together, as on ostree they are one entry.
type Loader interface {
	// Booted returns the running OS.
	Booted(ctx context.Context) (Deployment, error)
	// Updaters lists those that are switched on.
	Updaters(ctx context.Context) ([]Updater, error)
	// Spell returns an argument as Boot.Arguments would show it, or says why the machine cannot be given it.
	Spell(argument string) (string, error)
	// CanFallBack says why a system that fails to boot would be booted again, and not the one from before.
	CanFallBack(ctx context.Context) error

	// Pull downloads what a system needs and changes nothing, or says why the machine cannot boot it.
	Pull(ctx context.Context, s System) error
	// Stage prepares a system, locked: a reboot ignores it, and may lose it.
	Stage(ctx context.Context, s System) error
	// Discard drops what is staged and was never tried.
	Discard(ctx context.Context) error
	// Try makes a system that of the next boot. Where the boot loader can fall back, it is so for that boot only.
	Try(ctx context.Context, s System) error
	// FellBack says, in a boot that does not run the system that was tried, whether that one has had its boot.
	FellBack(ctx context.Context) (bool, error)
	// Stay makes the next boot what this one is. It works early in boot.
	Stay(ctx context.Context) error
	// Keep makes the system that was tried, and now runs, that of every boot.
	Keep(ctx context.Context, s System) error
	// Revert makes the system from before the try that of every boot, whichever runs now. It needs no network.
	Revert(ctx context.Context, s System) error
}
