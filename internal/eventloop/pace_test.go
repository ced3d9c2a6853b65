package eventloop

import (
	"testing"
	"time"
)

func TestThePaceIsShortUnlessRequestsQueueAtTheShards(t *testing.T) {
	const us, ms = time.Microsecond, time.Millisecond
	var l Loop // Each case begins where the last has left it.
	for _, c := range []struct {
		name                   string
		period, queueing, want time.Duration
	}{
		{"one client in a hurry", 80 * us, 0, 10 * us},
		{"many clients at leisure", time.Second, 0, 100 * us},
		{"busy shards", 3 * ms, 300 * us, 300 * us},
		{"busy shards, and clients in a hurry", 400 * us, 300 * us, 50 * us},
		{"a stalled shard", time.Second, time.Minute, 400 * us},
		{"the stall is over", time.Second, 0, 100 * us},
	} {
		for range 500 {
			l.NotePeriod(c.period)
			l.NoteQueueing(c.queueing + l.pace.allowed()) // A reply waits out the nap.
		}
		if got := l.pace.allowed(); (got - c.want).Abs() > us {
			t.Errorf("%s: the pace is %v, want %v", c.name, got, c.want)
		}
	}
}
