package shape

import (
	"cmp"
	"hash/maphash"
	"net/netip"
	"sync/atomic"
	"time"

	"keyway/internal/redis/command"
)

// Request is what rules look at.
type Request struct {
	User string
	// Client is the zero value for a Unix socket.
	Client netip.Addr
	Spec   *command.Spec
	Args   [][]byte
	// Keys are positions in Args, from [command.Spec.KeyIndexes].
	Keys  []int
	Bytes int
	// Essential requests are never rejected. Only the rules that delay count them.
	Essential bool
}

// mayWrite counts a script, or a module's command, as a write unless it says that it is none.
func (r *Request) mayWrite() bool {
	isOpaque := r.Spec.ID == command.Other || r.Spec.Group == "scripting" && r.Spec.HasKeys()
	return r.Spec.Flags.Has(command.Write) || isOpaque && !r.Spec.Flags.Has(command.ReadOnly)
}

// limiter is a rule with its state.
type limiter struct {
	Rule
	conditions
	burst time.Duration
	// patience is the debt beyond which a request is rejected.
	patience time.Duration
	refusal  string

	// The buckets count time from started.
	started           time.Time
	seed              maphash.Seed
	buckets           buckets
	delayed, rejected atomic.Uint64
}

// newLimiter takes a valid rule.
func newLimiter(r Rule, now time.Time) *limiter {
	c, _ := r.parse()
	l := &limiter{
		Rule: r, conditions: c, burst: cmp.Or(time.Duration(r.BurstMillis)*time.Millisecond, defaultBurst),
		refusal: "ERR rate limit '" + r.Name + "' exceeded", started: now, seed: maphash.MakeSeed(),
	}
	if l.patience = l.burst; r.Action == Delay {
		l.patience += MaxDelay
	}
	rows := bucketRows
	if r.Per == PerRule {
		rows = 1
	}
	l.buckets = make(buckets, rows)
	return l
}

// claim is a request's part in one bucket.
type claim struct {
	limiter *limiter
	subject uint64
	// share is the fraction of the request's and the reply's bytes.
	share float64
	// turn is when the request may go on, in the limiter's time.
	turn time.Duration
}

// appendClaims adds nothing unless the rule matches.
func (l *limiter) appendClaims(claims []claim, r *Request) []claim {
	if l.WriteRefusal != "" {
		return claims
	}
	client := r.Client.Unmap().WithZone("")
	if l.User != "" && l.User != r.User || l.Client != "" && !l.clients.Contains(client) ||
		l.Command != "" && !l.commands.Contains(r.Spec) || r.Essential && l.Action == Reject {
		return claims
	}
	if l.Per == PerKey {
		for _, index := range r.Keys {
			if key := r.Args[index]; l.matchesKey(key) {
				claims = append(claims, claim{limiter: l, subject: maphash.Bytes(l.seed, key), share: 1 / float64(len(r.Keys))})
			}
		}
		return claims
	}

	if !l.matchesAnyKey(r) {
		return claims
	}
	whole := claim{limiter: l, share: 1}
	switch l.Per {
	case PerClient:
		whole.subject = maphash.Comparable(l.seed, client.As16())
	case PerUser:
		whole.subject = maphash.String(l.seed, r.User)
	}
	return append(claims, whole)
}

// matchesAnyKey is true for every request if the rule names no keys.
func (l *limiter) matchesAnyKey(r *Request) bool {
	matches := l.Prefix == "" && l.Key == "" && l.Keys == nil
	for i := 0; !matches && i < len(r.Keys); i++ {
		matches = l.matchesKey(r.Args[r.Keys[i]])
	}
	return matches
}

func (l *limiter) matchesKey(key []byte) bool {
	if l.Keys != nil {
		return l.Keys.Has(key)
	}
	if l.Key != "" {
		return string(key) == l.Key
	}
	return len(key) >= len(l.Prefix) && string(key[:len(l.Prefix)]) == l.Prefix
}

func (c *claim) overdrawn(now time.Time) bool {
	l := c.limiter
	b := l.buckets.find(c.subject)
	return b != nil && b.debt(now.Sub(l.started)) > l.patience
}

// reserve charges the request and returns how long it must wait.
func (c *claim) reserve(bytes int, now time.Time) (wait time.Duration) {
	l := c.limiter
	at := now.Sub(l.started)
	b := l.buckets.take(c.subject, at)
	debt := max(b.requests.charge(1, l.RequestsPerSecond, at), b.bytes.charge(c.share*float64(bytes), l.BytesPerSecond, at))
	if l.Action == Delay && debt > l.burst {
		wait = min(debt-l.burst, MaxDelay)
		c.turn = at + wait
	}
	return wait
}
