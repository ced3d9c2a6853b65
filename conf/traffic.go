package conf

import (
	"fmt"
	"slices"
	"time"

	"keyway/internal/redis/acl"
	"keyway/internal/shape"
)

const (
	defaultBreakerFailures = 3
	defaultBreakerCooldown = time.Second
	maxBreakerFailures     = 1000
	maxBreakerCooldown     = time.Minute
	maxSheddingTarget      = time.Minute
	maxCachePrefixes       = 64
)

// Traffic holds a pool's traffic settings. Each is off at its zero value.
type Traffic struct {
	Limits []Limit
	// MaxClientsPerAddress bounds the connections from one IP address.
	MaxClientsPerAddress int
	IdleTimeout          time.Duration
	Shedding             Shedding
	Breaker              Breaker
	// CachePrefixes mark the keys that read as missing while their shard is down.
	CachePrefixes []string
}

// Limit is a rate limit.
type Limit = shape.Rule

// Shedding says whose requests are refused when a shard falls behind.
type Shedding struct {
	// Target is the delay that a shard may have.
	Target time.Duration
	// LowPriority users are shed first, and HighPriority users never.
	LowPriority, HighPriority []string
}

// Breaker says when a failing shard's requests fail at once.
type Breaker struct {
	// Failures in a row open it.
	Failures int
	// Cooldown is the pause before each probe.
	Cooldown time.Duration
}

func (p *placedPool) trafficFields() fields {
	t := &p.Traffic
	return fields{
		"limits":                  list(&t.Limits, limit),
		"max_clients_per_address": number(&t.MaxClientsPerAddress, 0, maxNumber),
		"idle_timeout":            duration(&t.IdleTimeout),
		"shedding":                t.Shedding.decode,
		"breaker":                 t.Breaker.decode,
		"cache_prefixes":          list(&t.CachePrefixes, anyText),
	}
}

func limit(l *Limit) decoder {
	return func(s setting) error {
		var rate, bandwidth int
		var burst time.Duration
		l.Action = shape.Delay
		err := fields{
			"name":      name(&l.Name),
			"user":      nonEmptyText(&l.User),
			"client":    nonEmptyText(&l.Client),
			"command":   nonEmptyText(&l.Command),
			"prefix":    nonEmptyText(&l.Prefix),
			"key":       nonEmptyText(&l.Key),
			"per":       oneOf(&l.Per, map[string]shape.Scope{"client": shape.PerClient, "user": shape.PerUser, "key": shape.PerKey}),
			"rate":      number(&rate, 1, maxNumber),
			"bandwidth": byteSize(&bandwidth),
			"burst":     durationWithin(&burst, time.Millisecond, shape.MaxBurst),
			"action":    oneOf(&l.Action, map[string]shape.Action{"delay": shape.Delay, "reject": shape.Reject}),
		}.decode(s)
		if err != nil {
			return err
		}
		l.RequestsPerSecond, l.BytesPerSecond, l.BurstMillis = int64(rate), int64(bandwidth), burst.Milliseconds()
		if err := l.Validate(); err != nil {
			return s.errorf("%w", err)
		}
		return nil
	}
}

func (d *Shedding) decode(s setting) error {
	err := fields{
		"target":        durationWithin(&d.Target, time.Millisecond, maxSheddingTarget),
		"low_priority":  list(&d.LowPriority, nonEmptyText),
		"high_priority": list(&d.HighPriority, nonEmptyText),
	}.decode(s)
	if err == nil && d.Target == 0 {
		return s.at("target").errorf("missing; give the delay that a shard may have, such as 20ms")
	}
	for _, user := range d.HighPriority {
		if err == nil && slices.Contains(d.LowPriority, user) {
			return s.at("high_priority").errorf("%s has low priority too", shown(user))
		}
	}
	return err
}

func (b *Breaker) decode(s setting) error {
	*b = Breaker{Failures: defaultBreakerFailures, Cooldown: defaultBreakerCooldown}
	return fields{
		"failures": number(&b.Failures, 1, maxBreakerFailures),
		"cooldown": durationWithin(&b.Cooldown, time.Millisecond, maxBreakerCooldown),
	}.decode(s)
}

// HasUser reports whether traffic rules can meet a user of this name. Beside the
// listed ones there are "default", and [MirrorUser].
func (p Pool) HasUser(name string) bool {
	return name == acl.DefaultName || name == MirrorUser || slices.ContainsFunc(p.Security.Users, func(u User) bool { return u.Name == name })
}

// checkTraffic makes the checks that involve more than one setting.
func (l *loader) checkTraffic(p *placedPool) error {
	t := p.Traffic
	if err := shape.Validate(t.Limits); err != nil {
		return p.place.at("limits").errorf("%w", err)
	}
	for i, limit := range t.Limits {
		if limit.User != "" && !p.HasUser(limit.User) {
			return p.place.at(fmt.Sprintf("limits[%d].user", i)).errorf("%s is not one of the pool's users", shown(limit.User))
		}
	}
	for _, user := range slices.Concat(t.Shedding.LowPriority, t.Shedding.HighPriority) {
		if !p.HasUser(user) {
			return p.place.at("shedding").errorf("%s is not one of the pool's users", shown(user))
		}
	}
	switch {
	case len(t.CachePrefixes) > maxCachePrefixes:
		return p.place.at("cache_prefixes").errorf("at most %d can be listed", maxCachePrefixes)
	case p.Timeout > 0 && t.Shedding.Target >= p.Timeout:
		return p.place.at("shedding.target").errorf("must be below the pool's timeout of %v, or requests fail before any is shed", p.Timeout)
	}
	return nil
}
