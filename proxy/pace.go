package proxy

import "time"

const (
	// usualPace is what a loop may add to a request that has no other wait.
	usualPace = 100 * time.Microsecond
	// longestPaceSample keeps an idle client or a stalled shard from outweighing the others.
	longestPaceSample = 4 * time.Millisecond
)

// pace decides how far apart a busy loop's rounds may begin. Its fields are moving averages.
type pace struct {
	// period is the time between two requests of a client.
	period time.Duration
	// queueing is how much longer a shard takes to answer than it does at its fastest.
	queueing time.Duration
}

func (p *pace) notePeriod(period time.Duration)     { p.period = averaged(p.period, period) }
func (p *pace) noteQueueing(queueing time.Duration) { p.queueing = averaged(p.queueing, queueing) }

func averaged(average, sample time.Duration) time.Duration {
	const memorySamples = 16
	return average + (min(sample, longestPaceSample)-average)/memorySamples
}

// allowed is a small part of the period, so that a few clients in a hurry are never slowed.
// It passes usualPace only while requests queue at the shards, which larger batches relieve.
// A nap looks like queueing too, so only half of that counts, or the pace would feed itself.
func (p *pace) allowed() time.Duration { return min(p.period/8, max(usualPace, p.queueing/2)) }
