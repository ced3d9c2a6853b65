// Package planning turns the change that an operator asks for into the placement to move to.
// It has no I/O.
package planning

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"keyway/conf"
	"keyway/internal/control/balance"
	"keyway/internal/control/state"
	"keyway/router"
)

// Change asks for exactly one kind of move.
type Change struct {
	state.MoveOptions

	Add       *AddShard    `json:"add,omitempty"`
	Remove    *RemoveShard `json:"remove,omitempty"`
	Rebalance *Rebalance   `json:"rebalance,omitempty"`
	Split     *SplitRange  `json:"split,omitempty"`
	Merge     *MergeRange  `json:"merge,omitempty"`
	Reshard   *Reshard     `json:"reshard,omitempty"`

	AddRoute    *AddRoute    `json:"add_route,omitempty"`
	RemoveRoute *RemoveRoute `json:"remove_route,omitempty"`
}

// Proposal is a change, worked out against a placement.
type Proposal struct {
	Kind, Description string
	// From is the placement that To was derived from.
	From, To *router.Placement
	// Added are To's new shards. One without an address is embedded.
	Added []conf.Shard
	// Loads weighs From's partitions in the plan's figures, and may be nil.
	Loads []float64
	// Advised is the plan of balancing that To comes from, if any.
	Advised *balance.Plan
	// Warnings add to those of the plan.
	Warnings []string
	state.MoveOptions
}

// Weigher measures each partition of a placement.
type Weigher func(*router.Placement) ([]float64, error)

// Propose works the change out. Only a rebalance by memory or by load calls the weigher of that name.
func (c Change) Propose(from *router.Placement, memory, load Weigher) (Proposal, error) {
	var asked []func(*Proposal) error
	for _, kind := range []struct {
		isAsked bool
		propose func(*Proposal) error
	}{
		{c.Add != nil, c.Add.propose}, {c.Remove != nil, c.Remove.propose}, {c.Split != nil, c.Split.propose},
		{c.Merge != nil, c.Merge.propose}, {c.Reshard != nil, c.Reshard.propose},
		{c.AddRoute != nil, c.AddRoute.propose}, {c.RemoveRoute != nil, c.RemoveRoute.propose},
		{c.Rebalance != nil, func(p *Proposal) error { return c.Rebalance.propose(p, memory, load) }},
	} {
		if kind.isAsked {
			asked = append(asked, kind.propose)
		}
	}
	proposal := Proposal{From: from, MoveOptions: c.MoveOptions}
	if len(asked) != 1 {
		return proposal, errors.New("give exactly one of add, remove, rebalance, split, merge, reshard, add_route and remove_route")
	}
	err := asked[0](&proposal)
	return proposal, err
}

// AddShard gives a new shard its share. Without an address it is embedded.
type AddShard struct {
	Name     string   `json:"name"`
	Address  string   `json:"address,omitempty"`
	Weight   int      `json:"weight,omitempty"`
	Replicas []string `json:"replicas,omitempty"`
}

func (c *AddShard) propose(p *Proposal) error {
	shard, err := conf.ParseShard(c.Name, c.Address)
	if err != nil {
		return err
	}
	for _, address := range c.Replicas {
		replica, err := conf.ParseShard(c.Name, address)
		if err != nil {
			return fmt.Errorf("--replica: %w", err)
		}
		shard.Replicas = append(shard.Replicas, replica.Primary)
	}
	p.Kind, p.Description, p.Added = "add", strings.TrimSpace("shard add "+c.Name+" "+c.Address), []conf.Shard{shard}
	p.To, err = p.From.AddShard(router.Shard{Name: c.Name, Weight: c.Weight})
	return err
}

// RemoveShard gives a shard's keys to the others.
type RemoveShard struct {
	Name string `json:"name"`
}

func (c *RemoveShard) propose(p *Proposal) (err error) {
	p.Kind, p.Description = "remove", "shard remove "+c.Name
	p.To, err = p.From.RemoveShard(c.Name)
	return err
}

// Measure is what a rebalance evens out.
type Measure string

// The measures.
const (
	ByPartitions Measure = "partitions"
	ByMemory     Measure = "memory"
	ByLoad       Measure = "load"
)

// Rebalance moves the fewest partitions that even the shards out.
type Rebalance struct {
	By Measure `json:"by,omitempty"`
	// Advised asks for the plan of balancing instead. The control plane fills Plan in, unless the shards are even.
	Advised bool          `json:"advised,omitempty"`
	Plan    *balance.Plan `json:"-"`
}

func (c *Rebalance) propose(p *Proposal, memory, load Weigher) (err error) {
	if c.Advised {
		return c.proposeAdvised(p)
	}
	by := cmp.Or(c.By, ByPartitions)
	switch by {
	case ByPartitions:
	case ByMemory:
		p.Loads, err = memory(p.From)
	case ByLoad:
		p.Loads, err = load(p.From)
	default:
		err = fmt.Errorf("--by %q is not one of %s, %s, %s", by, ByPartitions, ByMemory, ByLoad)
	}
	if err != nil {
		return err
	}
	p.Kind, p.Description = "rebalance", "rebalance --by "+string(by)
	p.To, err = p.From.Rebalance(p.Loads)
	return err
}

// SplitRange gives a shard the keys from At up to the next bound.
type SplitRange struct {
	At    string `json:"at"`
	Shard string `json:"shard"`
}

func (c *SplitRange) propose(p *Proposal) (err error) {
	p.Kind, p.Description = "split", "range split "+c.At+" "+c.Shard
	p.To, err = p.From.Split(c.At, c.Shard)
	return err
}

// MergeRange joins the range that starts at At to the one before.
type MergeRange struct {
	At string `json:"at"`
}

func (c *MergeRange) propose(p *Proposal) (err error) {
	p.Kind, p.Description = "merge", "range merge "+c.At
	p.To, err = p.From.Merge(c.At)
	return err
}

// Reshard changes the routing settings that it names, as a config spells them.
type Reshard struct {
	Strategy   string  `json:"strategy,omitempty"`
	Hash       string  `json:"hash,omitempty"`
	HashTag    string  `json:"hash_tag,omitempty"`
	Partitions int     `json:"partitions,omitempty"`
	NumericID  *bool   `json:"numeric_id,omitempty"`
	Ranges     []Range `json:"ranges,omitempty"`
}

// Range gives a shard the keys from From up to the next range's.
type Range struct {
	From  string `json:"from"`
	Shard string `json:"shard"`
}

func (c *Reshard) propose(p *Proposal) (err error) {
	strategy := p.From.Strategy()
	if c.Strategy == "consistent" {
		strategy = router.Ketama
	} else if c.Strategy != "" {
		if err := strategy.UnmarshalText([]byte(c.Strategy)); err != nil {
			return fmt.Errorf("--strategy: %w", err)
		}
	}
	spec := p.From.SpecFor(strategy)
	if c.Hash != "" {
		if err := spec.Hash.UnmarshalText([]byte(c.Hash)); err != nil {
			return fmt.Errorf("--hash: %w", err)
		}
	}
	spec.HashTag, spec.Partitions = cmp.Or(c.HashTag, spec.HashTag), cmp.Or(c.Partitions, spec.Partitions)
	if c.NumericID != nil {
		spec.NumericID = *c.NumericID
	}
	if len(c.Ranges) > 0 {
		spec.Ranges = nil
	}
	for _, interval := range c.Ranges {
		spec.Ranges = append(spec.Ranges, router.Interval(interval))
	}
	p.Kind, p.Description = "reshard", "reshard --strategy "+strategy.String()
	if c.Partitions != 0 {
		p.Description += fmt.Sprint(" --partitions ", c.Partitions)
	}
	p.To, err = p.From.Reshard(spec)
	return err
}
