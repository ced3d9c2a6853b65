// Package load measures a pool's requests by partition, from samples. It has no I/O and no clock.
//
// Counts belong to partitions, so they hold when a partition changes its owner. A small sample of
// the keys is kept too, from which the counts are made again when the partitions themselves change.
package load

import (
	"math/rand/v2"
	"slices"
	"time"

	"keyway/router"
)

const (
	// PeriodLength is the time over which requests are counted together.
	PeriodLength = 4 * time.Second
	// Periods is how many complete ones are kept.
	Periods = 6
	// RecentPeriods leave out the oldest, which may have begun before the load changed.
	RecentPeriods = 4
)

// Meter counts one proxy's requests. The zero value is ready for [Meter.Advance].
type Meter struct {
	placement *router.Placement
	// periods are oldest first. The last is being filled, and has been since began.
	periods [Periods + 1]period
	began   time.Time
	random  rand.PCG
}

type period struct {
	length     time.Duration
	partitions []float32          // Nil until it has a request.
	routes     map[string]float64 // By prefix.
	// squares is the sum of the squared weights.
	squares float64
	keys    keySample
}

// Advance tells the meter the time, and the placement that is being served.
func (m *Meter) Advance(now time.Time, placement *router.Placement) {
	if m.placement == nil {
		m.began = now
	} else if m.placement != placement && !m.placement.SamePartitions(placement) {
		for i := range m.periods {
			m.periods[i].recount(placement)
		}
	}
	m.placement = placement
	current := &m.periods[Periods]
	if current.length = now.Sub(m.began); current.length < PeriodLength {
		return
	}
	var next period
	if current.squares == 0 { // An idle pool keeps no memory.
		*current = period{length: current.length}
	} else {
		next.partitions, next.keys = m.periods[0].partitions, m.periods[0].keys.emptied()
		clear(next.partitions)
	}
	copy(m.periods[:], m.periods[1:])
	*current, m.began = next, now
}

// Count adds a sample that stands for so many requests.
func (m *Meter) Count(key []byte, weight float64) {
	if current := &m.periods[Periods]; weight > 0 {
		current.count(m.placement, key, weight)
		current.keys.add(key, weight, &m.random)
	}
}

func (p *period) count(placement *router.Placement, key []byte, weight float64) {
	p.squares += weight * weight
	if location := placement.Locate(key); location.Partition >= 0 {
		if p.partitions == nil {
			p.partitions = make([]float32, placement.Partitions())
		}
		p.partitions[location.Partition] += float32(weight)
	} else {
		if p.routes == nil {
			p.routes = map[string]float64{}
		}
		p.routes[location.Route] += weight
	}
}

func (p *period) recount(placement *router.Placement) {
	p.partitions, p.routes, p.squares = nil, nil, 0
	for key, weight := range p.keys.all {
		p.count(placement, key, weight)
	}
}

// Partitions returns each partition's requests a second, over all that the meter remembers.
func (m *Meter) Partitions() []float64 {
	rates := make([]float64, m.placement.Partitions())
	seconds := secondsOf(m.periods[:])
	for _, p := range m.periods {
		for partition, requests := range p.partitions {
			rates[partition] += float64(requests) / seconds
		}
	}
	return rates
}

// secondsOf is never zero, so that it can divide.
func secondsOf(periods []period) float64 {
	var length time.Duration
	for _, p := range periods {
		length += p.length
	}
	return max(length, time.Millisecond).Seconds()
}

// Report describes the complete periods by shard, and if detailed by partition or key too.
func (m *Meter) Report(detailed bool) Report {
	report := Report{Epoch: m.placement.Epoch()}
	shards := len(m.placement.Shards())
	for i, p := range m.periods[:Periods] {
		seconds, rates := secondsOf(m.periods[i:i+1]), make([]float64, shards)
		for partition, requests := range p.partitions {
			rates[m.placement.Owner(partition)] += float64(requests) / seconds
		}
		for prefix, requests := range p.routes {
			if shard := m.placement.Shard([]byte(prefix)); shard >= 0 {
				rates[shard] += requests / seconds
			}
		}
		report.Periods[i] = Period{Shards: rates, Variance: p.squares / seconds / seconds}
	}
	if detailed {
		m.detail(&report)
	}
	return report
}

func (m *Meter) detail(report *Report) {
	recent := m.periods[Periods-RecentPeriods : Periods]
	seconds := secondsOf(recent)
	for i, p := range recent {
		if m.placement.Strategy() != router.Range {
			report.Partitions[i%2] = added(report.Partitions[i%2], p.partitions)
			continue
		}
		for key, weight := range p.keys.all {
			report.Keys[i%2] = append(report.Keys[i%2], Key{Name: slices.Clone(key), Amount: weight / seconds})
		}
	}
	for _, half := range report.Partitions {
		for partition := range half {
			half[partition] /= float32(seconds)
		}
	}
}
