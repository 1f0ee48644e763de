// Package version says which build this is, and which level of the node protocol it speaks.
package version

import "runtime/debug"

// ProtocolLevel rises when one end of a session may rely on something new in the other.
const ProtocolLevel = 2

// release is set by the linker in release builds.
var release string

// String returns the release, or else the module version that Go recorded, or else "devel".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
