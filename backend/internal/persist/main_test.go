package persist_test

import (
	"testing"

	"keyway/internal/testkit"
)

const (
	ok   = "+OK\r\n"
	null = "$-1\r\n"
	// firstFolder is what the first release has written.
	firstFolder = "../../testdata/folder-v1"
)

func TestMain(m *testing.M) {
	testkit.RunMoreInParallel()
	m.Run()
}
