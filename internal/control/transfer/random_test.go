package transfer_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"keyway/internal/control/transfer"
	"keyway/internal/testkit"
	"keyway/internal/testkit/difftest"
)

// scribble runs random commands of some families, or of all, on keys with a prefix. Its
// deadlines are far away, so the data holds still while it is compared.
func scribble(t *testing.T, reference, source server, families []string, seed uint64, prefix string) {
	difftest.Run(t, difftest.Options{
		Reference: reference.address, Subject: source.address, Seed: seed, Steps: 300, Pipeline: 10, KeyPrefix: prefix, Families: families,
		Omit: func(name string, args []string) bool {
			// Redis does not replicate the zeros that a BITFIELD adds when all of its writes fail.
			if name == "bitfield" && strings.Contains(strings.ToUpper(fmt.Sprint(args)), "FAIL") {
				return true
			}
			// The transfer is a replica of the source alone, and may count for a WAIT.
			return slices.Contains([]string{"flushall", "flushdb", "swapdb", "randomkey", "wait", "waitaof"}, name)
		},
	})
}

func TestRandomWritesOfEveryTypeArrive(t *testing.T) {
	together := func(int, []byte) int { return 0 }
	for name, c := range map[string]struct {
		source, target kind
		route          func(int, []byte) int
		families       []string
	}{
		"replayed on Redis 7":                {redis7, redis7, together, nil},
		"replayed from Redis 8 on 7":         {redis8, redis7, together, nil},
		"replayed from Valkey on Redis 8":    {valkey, redis8, together, nil},
		"replayed from the store on Redis 7": {store, redis7, together, nil},
		"parted between stores":              {store, store, scattered, nil},
		"parted from Redis 8 to the store":   {redis8, store, scattered, nil},
		"parted from Redis 7 to 8":           {redis7, redis8, scattered, nil},
		"parted from Redis 8 to Valkey":      {redis8, valkey, scattered, nil},

		"Redis 8's commands replayed from the store on Redis 7": {store, redis7, together, difftest.Redis8Families()},
		"Redis 8's commands parted between stores":              {store, store, scattered, difftest.Redis8Families()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			reference, source, targets := c.source(t), c.source(t), []server{c.target(t), c.target(t)}
			scribble(t, reference, source, c.families, 100, "before:")
			move := start(t, planFor(t, source, c.route, targets...))
			for round := range uint64(3) {
				ctx, stop := context.WithCancel(t.Context())
				rehearsed := make(chan struct{})
				go func() { // Dirty keys are copied while the writes go on.
					defer close(rehearsed)
					for move.CatchUp(ctx) == nil {
						continue
					}
				}()
				testkit.Eventually(t, "the transfer to follow", func() bool { return move.Progress().Phase == transfer.Following })
				scribble(t, reference, source, c.families, round, fmt.Sprint(round, ":"))
				stop()
				<-rehearsed
				must(t, move.Finish(patient(t)))
				if expectMoved(t, source, c.route, targets...) == 0 {
					t.Fatal("no key has moved")
				}
			}
		})
	}
}
