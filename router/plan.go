package router

import "slices"

// Plan is the difference between two placements. Get one from [Compare].
type Plan struct {
	// Moved is the share of the keys that change shards, from 0 to 1. Like Shares, it supposes
	// that the hash spreads keys evenly, and leaves out those that routes pin.
	Moved float64 `json:"moved"`
	// Estimated says that the figures also depend on what the keys look like. Ranges are then
	// taken to be of one size, and a change of tag or numeric id to touch every key.
	Estimated bool `json:"estimated"`
	// Shares has the old placement's shards in order, and then the added ones.
	Shares []Share `json:"shares"`
	// Warnings are sentences for the operator, chiefly on keys that may no longer share a command.
	Warnings []string `json:"warnings,omitempty"`

	from, to *Placement
	kept     []int    // By old index: the shard's new index, or a negative number.
	gives    [][]bool // By old index, then new. A row is nil if the shard gives nothing.
}

// Share is the part of a pool that one shard holds, from 0 to 1.
type Share struct {
	Shard  string  `json:"shard"`
	Before float64 `json:"before"`
	After  float64 `json:"after"`
}

// Compare works out what it takes to get from one placement to another. Shards of the same
// name are the same shard.
//
// loads weighs from's partitions, as in [Placement.Rebalance]. It bears only on the figures,
// and is ignored if it is nil, all zero, or not what Rebalance accepts.
func Compare(from, to *Placement, loads []float64) *Plan {
	if from.validateLoads(loads) != nil || slices.Max(loads) == 0 {
		loads = from.sizes()
	}
	plan := &Plan{from: from, to: to, kept: from.spec.indexesIn(to.spec), gives: make([][]bool, len(from.spec.Shards))}
	f := flows{plan: plan, loads: normalized(loads), after: make([]float64, len(to.spec.Shards))}
	f.tracePartitions()
	f.traceRoutes()
	plan.Moved = min(plan.Moved, 1)
	plan.Shares = f.shares()
	plan.Warnings = plan.warnings()
	return plan
}

// Moves reports whether key changes shards. Its new one is the new placement's
// [Placement.Shard]. A key of another pool never moves. Moves does not allocate.
func (p *Plan) Moves(key []byte) bool {
	source := p.from.Shard(key)
	if source < 0 || p.gives[source] == nil {
		return false
	}
	target := p.to.Shard(key)
	return target >= 0 && target != p.kept[source]
}

// Affects reports whether key changes shards or routes. With its route, the keys that
// it stays together with change too. Affects does not allocate.
func (p *Plan) Affects(key []byte) bool {
	was, now := p.from.routes.match(key), p.to.routes.match(key)
	return (was == nil) != (now == nil) || was != nil && was.Prefix != now.Prefix || p.Moves(key)
}

// Sources lists the shards that may have keys to give. If there are none, no key moves.
func (p *Plan) Sources() []string {
	var names []string
	for source, targets := range p.gives {
		if targets != nil {
			names = append(names, p.from.spec.Shards[source].Name)
		}
	}
	return names
}

// Targets lists the shards to which source may have keys to give.
func (p *Plan) Targets(source string) []string {
	index := slices.IndexFunc(p.from.spec.Shards, func(shard Shard) bool { return shard.Name == source })
	if index < 0 {
		return nil
	}
	var names []string
	for target, takes := range p.gives[index] {
		if takes {
			names = append(names, p.to.spec.Shards[target].Name)
		}
	}
	return names
}

func normalized(loads []float64) []float64 {
	var total float64
	for _, load := range loads {
		total += load
	}
	shares := make([]float64, len(loads))
	for i, load := range loads {
		shares[i] = load / total
	}
	return shares
}
