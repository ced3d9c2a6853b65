package proxy

import (
	"math/bits"
	"time"
)

// LatencyBuckets is the number of buckets in a [Traffic] histogram.
const LatencyBuckets = 20

// firstLatencyBound is the power of two of nanoseconds that ends the first
// bucket: about 33 µs. Each further bucket ends at twice the one before.
const firstLatencyBound = 15

// LatencyBound returns the upper bound of a histogram bucket. The last bucket
// has none: it also counts everything slower.
func LatencyBound(bucket int) time.Duration { return 1 << (firstLatencyBound + bucket) }

// Stats is a snapshot of a server's counters.
type Stats struct {
	Started time.Time
	Pools   []PoolStats
}

// PoolStats describes one pool.
type PoolStats struct {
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
	// Limits are the rate limits in force.
	Limits []LimitUsage
	// Denied counts the commands that a user's rules or a guard refused, and AuthFailures the wrong passwords.
	Denied, AuthFailures uint64
	// ForwardErrors counts requests that failed because a shard did not answer.
	ForwardErrors uint64
	// Fragments counts the shard requests that fan-outs were split into.
	Fragments uint64
	// Ejections counts the times a shard was ejected by auto_eject_hosts.
	Ejections uint64
	HotKeys   HotKeyStats
	// Commands holds the commands seen so far, by name. Commands outside the
	// table share the name "other".
	Commands map[string]Traffic
	Shards   []ShardStats
}

// HotKeyStats counts what has been done about hot keys.
type HotKeyStats struct {
	// CopyReads were sent to a copy, and Fallbacks are those of them that were
	// then sent to the original.
	CopyReads, Fallbacks uint64
	// CacheReads were answered from memory. CacheRefusals are replies that it had no room for.
	CacheReads, CacheRefusals uint64
	// Fills are looks at an original, for its copies or the cache.
	Fills uint64
	// LeaseWaits counts the misses that were held back by another client's lease.
	LeaseWaits uint64
}

func (s *HotKeyStats) add(other HotKeyStats) {
	s.CopyReads += other.CopyReads
	s.Fallbacks += other.Fallbacks
	s.CacheReads += other.CacheReads
	s.CacheRefusals += other.CacheRefusals
	s.Fills += other.Fills
	s.LeaseWaits += other.LeaseWaits
}

// ShardStats describes the links to one shard.
type ShardStats struct {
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
}

// Answered is the number of requests that the histogram covers.
func (t *Traffic) Answered() (count uint64) {
	for _, n := range t.Latency {
		count += n
	}
	return count
}

func (t *Traffic) countRequest(sizeBytes int) {
	t.Requests++
	t.RequestBytes += uint64(sizeBytes)
}

func (t *Traffic) countReply(sizeBytes int, failed bool, latency time.Duration) {
	t.ReplyBytes += uint64(sizeBytes)
	if failed {
		t.Errors++
	}
	t.LatencySum += latency
	t.Latency[min(bits.Len64(uint64(latency)>>firstLatencyBound), LatencyBuckets-1)]++
}

func (t *Traffic) add(other *Traffic) {
	t.Requests += other.Requests
	t.Errors += other.Errors
	t.RequestBytes += other.RequestBytes
	t.ReplyBytes += other.ReplyBytes
	t.LatencySum += other.LatencySum
	for i, n := range other.Latency {
		t.Latency[i] += n
	}
}
