// Package stats holds the proxy's counters. They are plain fields of a loop, and a scrape adds up all loops'.
package stats

import (
	"math/bits"
	"reflect"
	"time"

	"keyway/internal/shape"
)

// LatencyBuckets is the number of buckets in a [Traffic] histogram.
const LatencyBuckets = 20

// firstLatencyBound is the power of two of nanoseconds that ends the first
// bucket: about 33 µs. Each further bucket ends at twice the one before.
const firstLatencyBound = 15

// LatencyBound returns the upper bound of a histogram bucket. The last bucket
// has none: it also counts everything slower.
func LatencyBound(bucket int) time.Duration { return 1 << (firstLatencyBound + bucket) }

// Pool describes one pool.
type Pool struct {
	Name string
	// Epoch is that of the placement in use.
	Epoch uint64
	// Clients is the number of open client connections.
	Clients int64
	// Accepted and Rejected count client connections; a rejected one met the
	// pool's limit, or its address's.
	Accepted, Rejected uint64
	// ClientEOFs and ClientErrors count the connections that a client ended, and
	// those that broke or were closed for a fault.
	ClientEOFs, ClientErrors uint64
	// IdleTimeouts counts those that were closed for being idle.
	IdleTimeouts uint64
	// Evictions counts those that were closed to keep all clients' memory within its bound, and
	// MissedMessages the subscribers and monitors that were closed because they may have missed a message.
	Evictions, MissedMessages uint64
	// Limits are the rate limits in force.
	Limits []shape.Usage
	// Denied counts the commands that a user's rules or the pool's restrictions refused, and AuthFailures the wrong passwords.
	Denied, AuthFailures uint64
	// DeniedKeys and DeniedChannels are those of Denied that named a key or a channel outside the user's rules.
	DeniedKeys, DeniedChannels uint64
	// PushedBytes is the size of the messages that clients were sent unasked.
	PushedBytes uint64
	// ForwardErrors counts requests that failed because a shard did not answer.
	ForwardErrors uint64
	// Fragments counts the shard requests that fan-outs were split into.
	Fragments uint64
	// Ejections counts the times a shard was ejected by auto_eject_hosts.
	Ejections    uint64
	HotKeys      HotKeys
	Transactions Transactions
	// Commands holds the commands seen so far, by name. Commands outside the
	// table share the name "other".
	Commands map[string]Traffic
	Shards   []Shard
}

// Transactions counts those across shards, and their claims. A command that writes keys on several shards is one too.
type Transactions struct {
	// Committed ones got their reply, Refused ones were not applied, and InDoubt ones answered that they may have been.
	Committed, Refused, InDoubt uint64
	// Completed counts the batches that a shard got late, and Recovered those that another proxy had begun.
	Completed, Recovered uint64
	// Claims were asked for, and waited for ClaimWait in all.
	Claims    uint64
	ClaimWait time.Duration
	// CommandWaits counts the times that another command had to wait for a claim.
	CommandWaits uint64
}

// HotKeys counts what has been done about hot keys.
type HotKeys struct {
	// CopyReads were sent to a copy, and Fallbacks are those of them that were
	// then sent to the original.
	CopyReads, Fallbacks uint64
	// CacheReads were answered from memory. CacheRefusals are replies that it had no room for.
	CacheReads, CacheRefusals uint64
	// Fills are reads of an original, for its copies or the cache.
	Fills uint64
	// Recalls ask another proxy to stop using its copies, for a write.
	Recalls uint64
	// Combined are writes that went to their shard as part of one command, and Combinations are those commands.
	Combined, Combinations uint64
	// LeaseWaits counts the misses that were held back by another client's lease.
	LeaseWaits uint64
}

// Shard describes the links to one shard.
type Shard struct {
	Name, Address string
	Traffic
	// Links is the number of open connections.
	Links int64
	// Waiting requests have no reply yet. Unsent ones are those among them that
	// the kernel has not taken.
	Waiting, WaitingBytes int64
	Unsent, UnsentBytes   int64
	// Unanswered counts the requests whose link was lost before their reply.
	Unanswered uint64
	// Resumed counts those that went on to another connection instead.
	Resumed uint64
	// Unconfirmed counts the writes that failed for want of a replica's confirmation.
	Unconfirmed uint64
	// Redirected counts the commands that came here after a cluster's node had refused them.
	Redirected uint64
	// ReplicaReads counts the requests that were routed to a replica.
	ReplicaReads uint64
	// LinkEOFs, LinkErrors and Timeouts count the links lost in each way. A failed
	// attempt to connect is an error.
	LinkEOFs, LinkErrors, Timeouts uint64
	// Shed counts the commands that were refused to spare the shard.
	Shed uint64
	// BreakerOpen says that some loop's circuit breaker is. BreakerTrips counts the times
	// that one has opened, and BreakerRefusals the requests that it has failed.
	BreakerOpen                   bool
	BreakerTrips, BreakerRefusals uint64
	// Degraded counts the failed reads of cache keys that were answered with a miss.
	Degraded uint64
	// EjectedAt is when auto_eject_hosts last ejected the shard, if ever.
	EjectedAt time.Time
}

// Traffic counts requests and their replies.
type Traffic struct {
	// Requests counts those received, or for a shard those addressed to it.
	Requests uint64
	// Errors counts the requests answered with an error, by a shard or the proxy.
	Errors                   uint64
	RequestBytes, ReplyBytes uint64
	// Latency counts the answered requests by how long the answer took; see
	// [LatencyBound]. The buckets are not cumulative.
	Latency    [LatencyBuckets]uint64
	LatencySum time.Duration
	// Rejected counts those of Errors that the proxy refused before they could run.
	Rejected uint64
}

// Answered is the number of requests that the histogram covers.
func (t *Traffic) Answered() (count uint64) {
	for _, n := range t.Latency {
		count += n
	}
	return count
}

// CountRequest counts one request.
func (t *Traffic) CountRequest(sizeBytes int) {
	t.Requests++
	t.RequestBytes += uint64(sizeBytes)
}

// CountReply counts one reply.
func (t *Traffic) CountReply(sizeBytes int, failed bool, latency time.Duration) {
	t.ReplyBytes += uint64(sizeBytes)
	if failed {
		t.Errors++
	}
	t.LatencySum += latency
	t.Latency[min(bits.Len64(uint64(latency)>>firstLatencyBound), LatencyBuckets-1)]++
}

// Add adds other's counts.
func (t *Traffic) Add(other *Traffic) {
	addCounters(t, other)
	t.LatencySum += other.LatencySum
	for i, n := range other.Latency {
		t.Latency[i] += n
	}
}

// AddCounters adds one loop's counters to a total.
func (s *Shard) AddCounters(other *Shard) {
	addCounters(s, other)
	s.Add(&other.Traffic)
	if other.EjectedAt.After(s.EjectedAt) {
		s.EjectedAt = other.EjectedAt
	}
}

// AddCounters adds one loop's counters to a total.
func (p *Pool) AddCounters(other *Pool) {
	addCounters(p, other)
	addCounters(&p.HotKeys, &other.HotKeys)
	addCounters(&p.Transactions, &other.Transactions)
	p.Transactions.ClaimWait += other.Transactions.ClaimWait
}

// addCounters adds every field of type uint64, so that a new counter cannot be left out.
func addCounters[T any](total, part *T) {
	to, from := reflect.ValueOf(total).Elem(), reflect.ValueOf(part).Elem()
	for i := range to.NumField() {
		if field := to.Field(i); field.Kind() == reflect.Uint64 {
			field.SetUint(field.Uint() + from.Field(i).Uint())
		}
	}
}
