package testkit

import (
	"io/fs"
	"path/filepath"
	"testing"
)

// DependOnSources lists the folders that the programs are built from. Otherwise go test,
// which cannot see what a child reads, would repeat a cached result after they change.
func DependOnSources(t testing.TB, root string) {
	t.Helper()
	for _, dir := range []string{"backend", "cmd", "conf", "hotkey", "internal", "proxy", "router"} {
		if err := filepath.WalkDir(filepath.Join(root, dir), func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
			t.Fatal(err)
		}
	}
}
