package shape

import "time"

// Priority ranks users for a [Shedder]. The zero value is Normal.
type Priority int8

// The priorities.
const (
	Low Priority = iota - 1
	Normal
	High
)

const (
	shedInterval = 100 * time.Millisecond
	shedRecovery = 500 * time.Millisecond
	// normalTolerance is the multiple of the target at which Normal is shed too.
	normalTolerance = 4
)

// Shedder says whose requests a shard that falls behind should be spared. It
// belongs to one event loop.
//
// As in CoDel (Nichols and Jacobson, 2012) it goes by the standing delay: the
// least that any request took in an interval of 100 ms, which a burst or one slow
// command does not raise. The delay includes the round trip, so the target must
// lie well above that.
//
// Low is shed once the standing delay has been above the target for two intervals.
// Normal follows if that has not helped: later requests still find a delay that
// is above four times the target, and not falling. High is never shed. A priority
// is served again after half a second below half of its threshold.
type Shedder struct {
	target time.Duration
	// served is the lowest priority that is not shed.
	served Priority

	// least is the standing delay of the interval so far, if sampled, and previous
	// that of the one before.
	least, previous time.Duration
	sampled         bool
	intervalEnd     time.Duration
	// changedAt is when served changed, and pressedAt when the delay last justified it.
	changedAt, pressedAt time.Duration
}

// NewShedder takes a positive target.
func NewShedder(target time.Duration) *Shedder { return &Shedder{target: target, served: Low} }

// Observe takes the time from a request to its reply. Blocking commands are left out.
func (s *Shedder) Observe(delay time.Duration) {
	if !s.sampled || delay < s.least {
		s.least, s.sampled = delay, true
	}
}

// Served returns the lowest priority that is not shed. It must be asked for every
// request. oldest is how long the shard's oldest request has waited, or 0: that
// tells a stalled shard from an idle one.
func (s *Shedder) Served(oldest, now time.Duration) Priority {
	if now >= s.intervalEnd {
		s.endInterval(oldest, now)
	}
	return s.served
}

func (s *Shedder) endInterval(oldest, now time.Duration) {
	standing, previous := oldest, s.previous
	switch paused := now-s.intervalEnd > shedRecovery; {
	case paused && oldest <= s.target:
		s.served, previous = Low, 0
	case s.sampled:
		standing = s.least
	}
	s.previous, s.sampled, s.intervalEnd = standing, false, now+shedInterval

	sentAfterChange := now-2*shedInterval-previous >= s.changedAt
	switch {
	case s.served == Low && min(standing, previous) > s.target,
		s.served == Normal && previous > s.threshold(Normal) && standing >= previous && sentAfterChange:
		s.served, s.changedAt, s.pressedAt = s.served+1, now, now
	case s.served == Low:
	case standing > s.threshold(s.served-1)/2:
		s.pressedAt = now
	case now-s.pressedAt >= shedRecovery:
		s.served, s.changedAt, s.pressedAt = s.served-1, now, now
	}
}

// threshold is the standing delay above which Low or Normal is shed.
func (s *Shedder) threshold(p Priority) time.Duration {
	if p == Low {
		return s.target
	}
	return normalTolerance * s.target
}
