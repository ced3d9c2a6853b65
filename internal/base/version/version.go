// Package version tells which build of Keyway is running.
package version

import "runtime/debug"

// release is set by the linker, in `make dist`.
var release string

// String is the release, or else the version that go build derives from the repository.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
