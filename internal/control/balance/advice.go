package balance

import (
	"fmt"
	"slices"

	"keyway/internal/load"
	"keyway/router"
)

// Verdict is what balancing makes of a pool.
type Verdict string

// The verdicts.
const (
	// Even means that no shard has had too much for long enough.
	Even Verdict = "even"
	// Advised has a plan, for the operator to run.
	Advised Verdict = "advised"
	// Moving has started its plan.
	Moving Verdict = "moving"
	// Waiting stands still for now, with or without a plan.
	Waiting Verdict = "waiting"
	// Stuck means that no move can help.
	Stuck Verdict = "stuck"
)

// Verdicts lists them all.
func Verdicts() []Verdict { return []Verdict{Even, Advised, Moving, Waiting, Stuck} }

// Advice is a verdict with its reason. It names no key.
type Advice struct {
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`
	// Busiest is the highest load of a shard, as a multiple of its share. It is 0 if that is unknown.
	Busiest float64 `json:"busiest"`
	Plan    *Plan   `json:"plan,omitempty"`
}

// Plan is a move, and what it would gain.
type Plan struct {
	From *router.Placement `json:"-"`
	To   *router.Placement `json:"-"`
	// Bytes is about how much moves, and Part what part of the pool's memory that is.
	Bytes int64   `json:"bytes"`
	Part  float64 `json:"part"`
	// Busiest is [Advice.Busiest] after the move.
	Busiest float64 `json:"busiest"`
	// Shards has them all, in the placement's order.
	Shards []Effect `json:"shards"`
}

// Effect is what a plan does to one shard. Loads are in requests a second.
type Effect struct {
	Shard       string  `json:"shard"`
	LoadBefore  float64 `json:"load_before"`
	LoadAfter   float64 `json:"load_after"`
	BytesBefore int64   `json:"bytes_before"`
	BytesAfter  int64   `json:"bytes_after"`
}

// Advise plans a move for the givers. It needs a detailed report of the load, and in sizes a sample
// of each giver's keys, with the bytes that they stand for. Without givers it needs neither.
func (p Pool) Advise(givers Givers, sizes []load.Key) (Advice, error) {
	before := p.shards()
	advice := Advice{Verdict: Even, Busiest: busiest(before), Reason: "no shard has been too busy or too full for long"}
	if len(givers.All()) == 0 {
		return advice, nil
	}
	divided, err := p.divide(before, givers.All(), sizes)
	if err != nil {
		return advice, err
	}
	d := newDraft(p, divided, before, sizes)
	for _, giver := range givers.Busy {
		d.shedLoad(giver)
	}
	for _, giver := range givers.Full {
		d.shedMemory(giver)
	}
	if advice.Reason = d.gain(givers, before); advice.Reason == "" {
		advice.Verdict, advice.Reason = Stuck, d.obstacle(givers, before)
		return advice, nil
	}
	plan := &Plan{From: p.Placement, Bytes: int64(d.movedBytes), Part: d.movedBytes / max(d.poolBytes, 1), Busiest: busiest(d.shards)}
	for i, after := range d.shards {
		plan.Shards = append(plan.Shards, Effect{after.name, before[i].load, max(after.load, 0), int64(before[i].bytes), int64(max(after.bytes, 0))})
	}
	advice.Verdict, advice.Plan = Advised, plan
	plan.To, err = reassign(p.Placement, divided, d.owners)
	return advice, err
}

func busiest(shards []shard) (ratio float64) {
	for _, s := range shards {
		ratio = max(ratio, s.ratio())
	}
	return ratio
}

func describeBusy(s shard) string {
	return fmt.Sprintf("shard %s has %.2f times its share of the load", s.name, s.ratio())
}

func describeFull(s shard) string {
	return fmt.Sprintf("shard %s has %.0f%% of the memory that it should at most", s.name, 100*s.bytes/s.limit)
}

// gain describes the worst giver that the draft helps enough to be worth a move, if any.
func (d *draft) gain(givers Givers, before []shard) string {
	for _, i := range givers.Busy {
		if after := d.shards[i].ratio(); after <= (1-leastGain)*before[i].ratio() {
			return fmt.Sprintf("%s, and a move would leave it %.2f", describeBusy(before[i]), after)
		}
	}
	for _, i := range givers.Full {
		if after := d.shards[i]; after.bytes <= (1-leastGain)*before[i].bytes {
			return fmt.Sprintf("%s, and a move would leave it %.0f%%", describeFull(before[i]), 100*after.bytes/after.limit)
		}
	}
	return ""
}

// obstacle says why the worst giver cannot be helped, and what would help it.
func (d *draft) obstacle(givers Givers, before []shard) string {
	giver := slices.Concat(givers.Busy, givers.Full)[0]
	s, pieces := before[giver], d.pieces[giver]
	problem, heaviest, movable := describeFull(s), piece{}, 0.0
	for _, piece := range pieces {
		if movable += piece.load; piece.load > heaviest.load {
			heaviest = piece
		}
	}
	if len(givers.Busy) > 0 {
		problem = describeBusy(s)
	}
	switch busy, refused := len(givers.Busy) > 0, d.refusals[giver]; {
	case busy && s.load-movable > max(s.load/2, heaviest.load):
		return problem + ", mostly for keys that a route pins to it; remove the route with `keyway route remove`, or pin longer prefixes to several shards"
	case busy && heaviest.load > s.share:
		return fmt.Sprintf("%s, and %s alone has %.2f; %s", problem, d.describe(heaviest), heaviest.load/s.share, heavyRemedy)
	case refused.noRoom || len(before) == 1:
		return problem + ", and no other shard has the memory for more; add one with `keyway shard add`, or raise maxmemory"
	case refused.wouldReturn:
		return problem + ", but its keys have left the other shards within the hour; `keyway rebalance --by load` moves them regardless"
	case busy:
		return problem + ", and its partitions are too heavy for any other shard; " + heavyRemedy
	}
	return problem + ", and none of its partitions suits another shard; add one with `keyway shard add`, or look for big keys with `keyway bigkeys`"
}

const heavyRemedy = "see `keyway hotkeys`, and relieve its hot keys, spread its keys over more hash tags, or reshard to more partitions"

func (d *draft) describe(heavy piece) string {
	if d.divided.Strategy() == router.Range {
		return "one key, tag or id"
	}
	return fmt.Sprint("partition ", heavy.partition)
}
