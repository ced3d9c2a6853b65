package planning

import (
	"errors"

	"keyway/router"
)

func (c *Rebalance) proposeAdvised(p *Proposal) error {
	p.Kind, p.Description, p.Advised = "rebalance", "rebalance --advised", c.Plan
	switch {
	case c.By != "":
		return errors.New("give either --advised or --by")
	case c.Plan == nil:
		p.To = p.From
	case c.Plan.From.Epoch() != p.From.Epoch():
		return errors.New("the pool has changed since the plan was made; try again")
	default:
		p.To = c.Plan.To
	}
	return nil
}

// Compare returns the proposal's plan. An advised one has measured figures: the part of the memory that moves, and the shares of the load.
func (p Proposal) Compare() *router.Plan {
	plan := router.Compare(p.From, p.To, p.Loads)
	plan.Warnings = append(plan.Warnings, p.Warnings...)
	if p.Advised == nil {
		return plan
	}
	plan.Moved, plan.Estimated = p.Advised.Part, false
	var total float64
	for _, shard := range p.Advised.Shards {
		total += shard.LoadBefore
	}
	for i := 0; total > 0 && i < len(plan.Shares); i++ {
		plan.Shares[i].Before, plan.Shares[i].After = p.Advised.Shards[i].LoadBefore/total, p.Advised.Shards[i].LoadAfter/total
	}
	return plan
}
