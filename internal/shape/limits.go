package shape

import (
	"fmt"
	"slices"
	"time"
)

const (
	// maxRules bounds a set's rules, each of which every request is held against.
	maxRules = 64
	// MaxDelay is the longest that a request waits for its turn.
	MaxDelay = time.Minute
)

// Limits is an immutable set of rules with their buckets, for all event loops to
// share. A nil *Limits has no rules.
type Limits struct {
	limiters []*limiter
}

// Validate says what is wrong with a list of rules, if anything.
func Validate(rules []Rule) error {
	rules = slices.DeleteFunc(slices.Clone(rules), func(r Rule) bool { return r.WriteRefusal != "" })
	if len(rules) > maxRules {
		return fmt.Errorf("there are %d limits, and a pool can have %d", len(rules), maxRules)
	}
	for i, r := range rules {
		if slices.ContainsFunc(rules[:i], func(earlier Rule) bool { return earlier.Name == r.Name }) {
			return fmt.Errorf("limit %q is defined twice", r.Name)
		}
		if err := r.Validate(); err != nil {
			return err
		}
	}
	return nil
}

// NewLimits returns nil if there are no rules. A rule that previous has too keeps
// its buckets and counts, and both sets can be in use at once.
func NewLimits(rules []Rule, previous *Limits, now time.Time) (*Limits, error) {
	if err := Validate(rules); err != nil || len(rules) == 0 {
		return nil, err
	}
	limiters := make([]*limiter, len(rules))
	for i, r := range rules {
		if kept := slices.IndexFunc(previous.all(), func(l *limiter) bool { return l.equal(r) }); kept >= 0 {
			limiters[i] = previous.limiters[kept]
		} else {
			limiters[i] = newLimiter(r, now)
		}
	}
	return &Limits{limiters}, nil
}

// Merge returns the rules of two sets that have not ended, sharing their buckets. Of two
// with one name, only the override counts. lastsFor is the time until the first ends, or 0.
func Merge(base, overrides *Limits, now time.Time) (merged *Limits, lastsFor time.Duration) {
	var limiters []*limiter
	for _, l := range slices.Concat(overrides.all(), base.all()) {
		if l.Ended(now) || l.Name != "" && slices.ContainsFunc(limiters, func(earlier *limiter) bool { return earlier.Name == l.Name }) {
			continue
		}
		limiters = append(limiters, l)
		if left := l.Until.Sub(now); !l.Until.IsZero() && (lastsFor == 0 || left < lastsFor) {
			lastsFor = left
		}
	}
	if limiters == nil {
		return nil, 0
	}
	return &Limits{limiters}, lastsFor
}

func (ls *Limits) all() []*limiter {
	if ls == nil {
		return nil
	}
	return ls.limiters
}

// RefusesWrites reports whether any rule has a [Rule.WriteRefusal].
func (ls *Limits) RefusesWrites() bool {
	return slices.ContainsFunc(ls.all(), func(l *limiter) bool { return l.WriteRefusal != "" })
}

// WriteRefusal returns the [Rule.WriteRefusal] that applies to a request, or "". [Limits.Admit]
// leaves such rules out, since they also hold for a request that it has admitted earlier.
func (ls *Limits) WriteRefusal(r *Request) string {
	for _, l := range ls.all() {
		if l.WriteRefusal != "" && r.mayWrite() && l.matchesAnyKey(r) {
			return l.WriteRefusal
		}
	}
	return ""
}

// Admit decides on a client's next request. With a refusal, which is the text of
// an error reply, the request has cost nothing and the ticket is unchanged.
// Otherwise the ticket is paid, and the request may go on unless wait is positive.
//
// A request that is put off, for that or any other reason, is admitted again with
// the same ticket, at no charge. It then waits no longer for a rule that has been
// lifted. Admit takes no lock, and allocates only to let a ticket grow.
func (ls *Limits) Admit(t *Ticket, r *Request, now time.Time) (wait time.Duration, refusal string) {
	if t.paid {
		for _, c := range t.claims {
			if c.turn > 0 && slices.Contains(ls.all(), c.limiter) {
				wait = max(wait, c.turn-now.Sub(c.limiter.started))
			}
		}
		return wait, ""
	}
	for _, l := range ls.all() {
		t.claims = l.appendClaims(t.claims, r)
	}
	// Loops that pass this check together overdraw a bucket by a request each, which later ones repay.
	for i := range t.claims {
		if c := &t.claims[i]; !r.Essential && c.overdrawn(now) {
			l := c.limiter
			l.rejected.Add(1)
			t.claims = emptied(t.claims)
			return 0, l.refusal
		}
	}
	var slowest *limiter
	for i := range t.claims {
		if own := t.claims[i].reserve(r.Bytes, now); own > wait {
			wait, slowest = own, t.claims[i].limiter
		}
	}
	if slowest != nil {
		slowest.delayed.Add(1)
	}
	t.paid = true
	return wait, ""
}

// Usage is a rule with the number of requests that it has held back.
type Usage struct {
	Rule     Rule   `json:"rule"`
	Delayed  uint64 `json:"delayed"`
	Rejected uint64 `json:"rejected"`
}

// Usage lists the rules that have a rate, in their order. A request counts for the first rule that
// rejects it, or for the one that delays it longest.
func (ls *Limits) Usage() (usage []Usage) {
	for _, l := range ls.all() {
		if l.WriteRefusal == "" {
			usage = append(usage, Usage{l.Rule, l.delayed.Load(), l.rejected.Load()})
		}
	}
	return usage
}
