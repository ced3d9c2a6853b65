package shape

import (
	"sync/atomic"
	"time"
)

// maxDebt bounds how long one huge request or reply can close a bucket.
const maxDebt = time.Hour

// meter is the generic cell rate algorithm: a token bucket kept as one number,
// the time by which all that it has let pass is paid for. Costs are whole
// nanoseconds, which is exact to 1% up to ten million requests a second.
type meter struct{ paidUntil atomic.Int64 }

func (m *meter) debt(now time.Duration) time.Duration { return time.Duration(m.paidUntil.Load()) - now }

// charge counts amount at a rate per second, and returns the debt before it.
func (m *meter) charge(amount float64, rate int64, now time.Duration) time.Duration {
	if rate == 0 {
		return 0
	}
	cost := time.Duration(min(amount*float64(time.Second)/float64(rate), float64(maxDebt)))
	for {
		old := m.paidUntil.Load()
		debt := max(time.Duration(old)-now, 0)
		if m.paidUntil.CompareAndSwap(old, int64(now+min(debt+cost, maxDebt))) {
			return debt
		}
	}
}

// bucket meters one subject: a client, a user, a key, or all that a rule matches.
type bucket struct {
	// subject is a hash.
	subject         atomic.Uint64
	requests, bytes meter
}

func (b *bucket) debt(now time.Duration) time.Duration {
	return max(b.requests.debt(now), b.bytes.debt(now))
}

const (
	bucketRows    = 2048
	bucketsPerRow = 8
)

// buckets is a set-associative table. A bucket without debt is the same as a new
// one, so giving it to another subject loses nothing. In a row that has none, the
// smallest debt is forgiven: a flood of light subjects then neither frees a heavy
// one nor makes them pay for each other. Loops that race for a bucket can misplace
// a charge each, which is cheaper than a lock.
type buckets [][bucketsPerRow]bucket

// find returns a subject's bucket, or nil.
func (t buckets) find(subject uint64) *bucket {
	row := &t[subject%uint64(len(t))]
	for i := range row {
		if row[i].subject.Load() == subject {
			return &row[i]
		}
	}
	return nil
}

// take returns a subject's bucket, which may have been another's.
func (t buckets) take(subject uint64, now time.Duration) *bucket {
	if found := t.find(subject); found != nil {
		return found
	}
	row := &t[subject%uint64(len(t))]
	lightest := &row[0]
	for i := range row {
		if row[i].debt(now) < lightest.debt(now) {
			lightest = &row[i]
		}
	}
	if lightest.subject.Swap(subject) != subject {
		lightest.requests.paidUntil.Store(0)
		lightest.bytes.paidUntil.Store(0)
	}
	return lightest
}
