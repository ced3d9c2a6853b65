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

// Commit returns the commit that was built, if go build has recorded it, and whether files had been changed since.
func Commit() (hash string, isModified bool) {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			switch setting.Key {
			case "vcs.revision":
				hash = setting.Value
			case "vcs.modified":
				isModified = setting.Value == "true"
			}
		}
	}
	return hash, isModified
}
