package heap

import "time"

const (
	// A cycle is late once the heap is within lateMarginBytes of the goal that Go derives from
	// its memory limit. At the goal, Go stalls whoever allocates for the rest of the cycle.
	lateMarginBytes = 24 << 20
	// lateBytesPerSecond is how fast the loop may allocate then.
	lateBytesPerSecond = 32 << 20
	maxThrottle        = 50 * time.Millisecond
)

// lateCycle is a cycle during which garbage is made faster than it is collected.
type lateCycle struct {
	ended <-chan struct{}
	// paidBytes is all that had been allocated when the loop last waited. It is the loop's.
	paidBytes int64
}

// Throttle ends a round of the event loop. During a late cycle it waits in proportion to
// what the round has allocated, so that clients see many short waits and no long one.
func (p *Pacer) Throttle() {
	cycle := p.lateCycle.Load()
	if cycle == nil {
		return
	}
	allocatedBytes := readMetric(allocatedMetric)
	wait := throttleFor(allocatedBytes - cycle.paidBytes)
	if wait < time.Millisecond { // Timers are no finer. The debt goes to the next round.
		return
	}
	cycle.paidBytes = allocatedBytes
	select {
	case <-cycle.ended:
	case <-time.After(wait):
	}
}

func throttleFor(allocatedBytes int64) time.Duration {
	return min(time.Duration(allocatedBytes)*(time.Second/lateBytesPerSecond), maxThrottle)
}
