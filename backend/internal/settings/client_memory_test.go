package settings

import (
	"testing"

	"keyway/internal/redis/override"
)

func TestLiftingMaxMemoryNeverLowersTheClientsLimit(t *testing.T) {
	t.Parallel()
	for _, value := range []string{"auto", "10%", "64mb"} {
		var m ClientMemory
		if err := m.Set(value); err != nil {
			t.Fatal(err)
		}
		if lifted, usual := m.Bytes(override.LiftedMemoryBytes), m.Bytes(1<<20); lifted < usual {
			t.Errorf("%s falls from %d to %d bytes", value, usual, lifted)
		}
	}
}
