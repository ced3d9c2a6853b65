package replicate_test

import (
	"testing"

	"keyway/internal/testkit"
)

const null = "$-1\r\n"

func TestMain(m *testing.M) {
	testkit.RunMoreInParallel()
	m.Run()
}
