package storetest

import (
	"os"
	"testing"

	"keyway/internal/testkit"
)

// Peer is another server that shares the store's formats.
type Peer struct {
	Name           string
	Start          func(testing.TB, ...string) *testkit.Redis
	HasFieldExpiry bool
	// LoadsFieldExpiry is false of Valkey, whose files spell it otherwise than Redis's.
	LoadsFieldExpiry bool
}

// Peers lists Redis 7.2, Redis 8 and Valkey.
func Peers() []Peer {
	return []Peer{{"redis7", testkit.StartRedis, false, false}, {"redis8", testkit.StartRedis8, true, true}, {"valkey", testkit.StartValkey, true, false}}
}

// CopyOf returns a temporary copy of a folder.
func CopyOf(t testing.TB, dir string) string {
	t.Helper()
	copied := t.TempDir()
	if err := os.CopyFS(copied, os.DirFS(dir)); err != nil {
		t.Fatal(err)
	}
	return copied
}

// ReadFile returns a file's content.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// PutFile writes a file.
func PutFile(t testing.TB, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}
