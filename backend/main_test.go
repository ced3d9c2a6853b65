package backend_test

import (
	"testing"

	"keyway/internal/testkit"
)

const (
	ok   = "+OK\r\n"
	null = "$-1\r\n"
)

func TestMain(m *testing.M) {
	testkit.RunMoreInParallel()
	m.Run()
}
