package shape_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"keyway/internal/shape"
)

func TestABreakerOpensOnARunOfFailuresAndClosesOnlyByAProbe(t *testing.T) {
	const cooldown = time.Second
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		threshold := 1 + random.IntN(4)
		b := shape.NewBreaker(threshold, cooldown)
		// quietSince is when the breaker last opened or let a probe pass.
		var now, quietSince time.Duration
		var run, closings int
		for step := range 2000 {
			now += time.Duration(random.Int64N(int64(cooldown / 2)))
			before := b.State()
			want, right := before, true
			switch random.IntN(3) {
			case 0:
				probes := before != shape.Closed && now-quietSince >= cooldown
				if right = b.Allow(now) == (before == shape.Closed || probes); probes {
					want, quietSince = shape.Probing, now
				}
			case 1:
				if run, right = 0, b.Succeeded() == (before == shape.Probing); before == shape.Probing {
					want, closings = shape.Closed, closings+1
				}
			case 2:
				run++
				opens := before == shape.Closed && run == threshold
				if right = b.Failed(now) == opens; opens || before == shape.Probing {
					want, quietSince = shape.Open, now
				}
			}
			if !right || b.State() != want {
				t.Fatalf("seed %d, step %d: from %v to %v, want %v; its answer was right: %v", seed, step, before, b.State(), want, right)
			}
		}
		if closings == 0 {
			t.Errorf("seed %d: the breaker never closed", seed)
		}
	}
}

func TestAnOutageCostsOneRequestACooldownAndEndsWithinOne(t *testing.T) {
	const cooldown, outage = time.Second, 10 * time.Second
	b, failed := shape.NewBreaker(3, cooldown), 0
	for now := time.Duration(0); now < outage+cooldown; now += time.Millisecond {
		switch {
		case !b.Allow(now):
		case now < outage:
			failed++
			b.Failed(now)
		default:
			b.Succeeded()
		}
	}
	if failed != 3+9 || b.State() != shape.Closed {
		t.Errorf("%d requests failed, and the breaker is %v", failed, b.State())
	}
}
