package eventloop

import "time"

const (
	// usualPace is what a loop may add to a request that has no other wait.
	usualPace = 100 * time.Microsecond
	// longestPace bounds what it adds to any.
	longestPace = 400 * time.Microsecond
)

// pace decides how far apart a busy loop's rounds may begin. Its fields are moving averages.
type pace struct{ period, queueing time.Duration }

// NotePeriod takes the time between two requests of a client. A loop that is never told
// one never naps.
func (l *Loop) NotePeriod(period time.Duration) { average(&l.pace.period, period) }

// NoteQueueing takes how much longer a server has taken to answer than it does at its fastest.
func (l *Loop) NoteQueueing(queueing time.Duration) { average(&l.pace.queueing, queueing) }

func average(mean *time.Duration, sample time.Duration) {
	// longestSample keeps an idle client or a stalled server from outweighing the others.
	const memorySamples, longestSample = 16, 10 * longestPace
	*mean += (min(sample, longestSample) - *mean) / memorySamples
}

// allowed is a small part of the period, so that a few clients in a hurry are never slowed.
// It passes usualPace only while requests queue at servers, which larger batches relieve.
// A nap looks like queueing too, so only half of that counts, or the pace would feed itself.
func (p pace) allowed() time.Duration {
	return min(p.period/8, max(usualPace, p.queueing/2), longestPace)
}
