// Package balance decides whether a pool's shards are uneven, and plans the least movement that
// evens them. It has no I/O and no clock: package balancer measures, and starts the moves.
//
//	Pool.Givers   which shards have had too much for long enough; needs only totals
//	Pool.Advise   which partitions go where, or why no move can help; needs the givers' details
//	History.Delay whether a move may start yet
//
// Three things keep it from swinging. A shard gives only above a threshold, and takes only up to a
// lower one. Load and memory each respect the other's bound. And no partition returns to a shard
// that it has left within the hour.
package balance

import (
	"cmp"
	"math"
	"slices"

	"keyway/internal/load"
	"keyway/router"
)

// Bounds on a shard's load, as multiples of its share.
const (
	// startLoad begins a round of moves, and followLoad keeps one going.
	startLoad  = 1.25
	followLoad = 1.12
	// aimLoad is what a giver is brought down to, and the most that a taker is brought up to.
	aimLoad = 1.05
)

// Bounds on a shard's memory, as parts of its limit.
const (
	startMemory = 0.85
	aimMemory   = 0.75
)

const (
	// leastBusyLoad is in requests a second. A shard with fewer has no need of relief.
	leastBusyLoad = 500
	// certainty is by how many standard deviations of the sampling an excess must stand out.
	certainty = 6
	// A shard without maxmemory may have assumedShares of the pool's memory, and at least leastAssumedBytes.
	assumedShares     = 2.5
	leastAssumedBytes = 1 << 30
)

// Pool is what has been measured over a fleet.
type Pool struct {
	Placement *router.Placement
	Load      load.Report
	// Memory is by shard index.
	Memory  []Memory
	History History
}

// Memory is one shard's.
type Memory struct {
	// UsedBytes is the latest reading. EarlierBytes is the one before, or 0 if keys have moved since.
	UsedBytes, EarlierBytes float64
	// LimitBytes is its maxmemory, or 0.
	LimitBytes float64
	// Evicts says that it is a cache, for which being full is normal.
	Evicts bool
}

// shard is one shard's figures, which a plan changes as it grows.
type shard struct {
	name string
	// share is the load that its weight calls for.
	load, share  float64
	bytes, limit float64
}

func (s shard) ratio() float64 { return s.ratioWith(0) }

func (s shard) ratioWith(load float64) float64 {
	if s.share == 0 {
		return 1
	}
	return (s.load + load) / s.share
}

func (s shard) hasRoom(bytes float64) bool { return s.bytes+bytes <= aimMemory*s.limit }

// weights returns each shard's part of the pool.
func (p Pool) weights() []float64 {
	var weights []float64
	for _, s := range p.Placement.Spec().Shards {
		weights = append(weights, float64(s.Weight))
	}
	total := sum(weights)
	for i := range weights {
		weights[i] /= total
	}
	return weights
}

func (p Pool) recent() []load.Period { return p.Load.Periods[load.Periods-load.RecentPeriods:] }

func (p Pool) shards() []shard {
	names, weights := p.Placement.Shards(), p.weights()
	shards := make([]shard, len(names))
	var totalLoad, totalBytes float64
	for _, period := range p.recent() {
		for i, requests := range period.Shards {
			shards[i].load += requests / load.RecentPeriods
			totalLoad += requests / load.RecentPeriods
		}
	}
	for _, memory := range p.Memory {
		totalBytes += memory.UsedBytes
	}
	for i, memory := range p.Memory {
		s := &shards[i]
		s.name, s.share, s.bytes = names[i], weights[i]*totalLoad, memory.UsedBytes
		s.limit = cmp.Or(memory.LimitBytes, max(leastAssumedBytes, assumedShares*weights[i]*totalBytes))
	}
	return shards
}

// loadPerSample is how much of the recent load one sample stands for.
func (p Pool) loadPerSample() float64 {
	var variance, total float64
	for _, period := range p.recent() {
		variance, total = variance+period.Variance, total+sum(period.Shards)
	}
	return variance / max(total, 1) / load.RecentPeriods
}

// Givers are the shards that have too much, by index, the worst first.
type Givers struct {
	Busy, Full []int
}

// All lists each of them once.
func (g Givers) All() []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.Busy, g.Full))))
}

// Givers finds the shards whose load has been too high in every period, or whose memory has been in both readings.
func (p Pool) Givers() (givers Givers) {
	shards, lowest, perSample := p.shards(), p.lowestRatios(), p.loadPerSample()
	anyRoom := slices.ContainsFunc(shards, func(s shard) bool { return s.hasRoom(0) })
	due := p.History.inRound()
	for i, s := range shards {
		if lowest[i] > aimLoad && s.ratio() > followLoad && s.load >= leastBusyLoad && s.load-s.share > certainty*math.Sqrt(s.share*perSample) {
			givers.Busy, due = append(givers.Busy, i), due || lowest[i] > startLoad
		}
		if memory := p.Memory[i]; min(memory.UsedBytes, memory.EarlierBytes) > startMemory*s.limit && (anyRoom || !memory.Evicts) {
			givers.Full = append(givers.Full, i)
		}
	}
	if !due {
		givers.Busy = nil
	}
	slices.SortStableFunc(givers.Busy, func(a, b int) int { return cmp.Compare(shards[b].ratio(), shards[a].ratio()) })
	slices.SortStableFunc(givers.Full, func(a, b int) int {
		return cmp.Compare(shards[b].bytes/shards[b].limit, shards[a].bytes/shards[a].limit)
	})
	return givers
}

// lowestRatios returns the least multiple of its share that each shard has had in any period.
func (p Pool) lowestRatios() []float64 {
	weights := p.weights()
	lowest := slices.Repeat([]float64{math.Inf(1)}, len(weights))
	for _, period := range p.Load.Periods {
		total := sum(period.Shards)
		if total == 0 {
			return make([]float64, len(weights))
		}
		for i, requests := range period.Shards {
			lowest[i] = min(lowest[i], requests/total/weights[i])
		}
	}
	return lowest
}

func sum(numbers []float64) (total float64) {
	for _, number := range numbers {
		total += number
	}
	return total
}
