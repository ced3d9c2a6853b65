package eventloop_test

import (
	"io"
	"testing"

	"keyway/internal/eventloop"
	"keyway/internal/testkit"
)

func TestOutputThatGrowsInEveryRoundLeavesNoGarbage(t *testing.T) {
	if testkit.RaceDetector {
		t.Skip("the race detector allocates")
	}
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		c := gather(t, driver)
		value, room := make([]byte, 10<<10), make([]byte, 64<<10)
		written := make(chan struct{})
		// As in a proxy, short replies take turns with links that carry several values.
		valuesOf := func(server int) int { return server % 2 * 5 }
		round := func() {
			for i, m := range c.servers {
				m.conn.Write(value[:1])
				for range valuesOf(i) {
					m.conn.Write(value)
				}
				m.conn.Flush()
			}
			written <- struct{}{}
		}
		runRound := func() {
			c.loop.Post(round)
			<-written
			for i, client := range c.clients {
				if _, err := io.ReadFull(client, room[:1+valuesOf(i)*len(value)]); err != nil {
					t.Fatal(err)
				}
			}
		}
		for range 100 {
			runRound()
		}
		const ofPost = 2
		if allocations := testing.AllocsPerRun(100, runRound); allocations > ofPost {
			t.Errorf("a round allocates %v times", allocations)
		}
	})
}
