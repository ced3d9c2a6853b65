package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"keyway/bench/internal/rig"
	"keyway/internal/control"
	"keyway/internal/control/admin"
	"keyway/internal/redis/resp"
	"keyway/router"
)

const (
	skewRatio = 3.0
	evenRatio = 1.15
	turn      = time.Minute
	window    = 2 * time.Second
)

type pool struct {
	admin   admin.Client
	shards  rig.Shards
	traffic *traffic
}

// result is one turn's. Loads are those of the busiest shard, against the mean.
type result struct {
	first, last float64
	evenAfter   string
	moves       int
	moved       int
	least       float64
	errors      int64
}

// overload gives a shard three times the mean, and watches for a minute.
func (p *pool) overload(ctx context.Context, shard int) (r result, err error) {
	placement, err := p.placement(ctx)
	if err != nil {
		return r, err
	}
	var own []int
	for i := range keyCount {
		if placement.Shard([]byte(rig.Key(i))) == shard {
			own = append(own, i)
		}
	}
	held := float64(len(own)) / keyCount
	s := &skew{keys: own[:int(*hotPart*float64(len(own)))], part: (skewRatio/shardCount - held) / (1 - held)}
	r.least, r.errors, r.evenAfter = leastToMove(placement, own, s), -p.traffic.errors.Load(), "never"
	p.traffic.skew.Store(s)

	for began := time.Now(); time.Since(began) < turn-window/2; {
		if r.last, err = p.busiest(ctx); err != nil {
			return r, err
		}
		if r.first = cmp.Or(r.first, r.last); r.last > evenRatio {
			r.evenAfter = "never"
		} else if r.evenAfter == "never" {
			r.evenAfter = fmt.Sprintf("%.0f s", time.Since(began).Seconds())
		}
		next, err := p.placement(ctx)
		if err != nil {
			return r, err
		}
		if next.Epoch() != placement.Epoch() {
			r.moves, r.moved, placement = r.moves+int(next.Epoch()-placement.Epoch()), r.moved+keysBetween(placement, next), next
		}
	}
	r.errors += p.traffic.errors.Load()
	return r, nil
}

func (p *pool) placement(ctx context.Context) (*router.Placement, error) {
	var exported struct{ Placement *router.Placement }
	err := rig.Await(ctx, "no move keeps the placement from being exported", func() bool {
		export, err := admin.ExportRoute.Call(ctx, p.admin, admin.ExportRequest{Form: control.ExportState})
		return err == nil && json.Unmarshal([]byte(export.Text), &exported) == nil
	})
	return exported.Placement, err
}

func keysBetween(from, to *router.Placement) (moved int) {
	for i := range keyCount {
		if key := []byte(rig.Key(i)); from.Shard(key) != to.Shard(key) {
			moved++
		}
	}
	return moved
}

// leastToMove is a lower bound on the keys that must leave the shard, if every key's load were known.
// A range can be split at any key, and a slot cannot.
func leastToMove(placement *router.Placement, own []int, s *skew) (keys float64) {
	type unit struct{ keys, load float64 }
	units, excess := make([]unit, keyCount), (skewRatio-evenRatio)/shardCount
	for rank, i := range own {
		if placement.Strategy() != router.Range {
			i = placement.Locate([]byte(rig.Key(i))).Partition
		}
		if units[i].keys, units[i].load = units[i].keys+1, units[i].load+(1-s.part)/keyCount; rank < len(s.keys) {
			units[i].load += s.part / float64(len(s.keys))
		}
	}
	units = slices.DeleteFunc(units, func(u unit) bool { return u.keys == 0 })
	slices.SortFunc(units, func(a, b unit) int { return cmp.Compare(b.load/b.keys, a.load/a.keys) })
	for i := 0; excess > 0; i++ {
		keys, excess = keys+units[i].keys*min(1, excess/units[i].load), excess-units[i].load
	}
	return keys
}

// busiest goes by the GETs that the shards themselves count during one window.
func (p *pool) busiest(ctx context.Context) (float64, error) {
	before, err := p.reads(ctx)
	if err != nil {
		return 0, err
	}
	time.Sleep(window)
	after, err := p.reads(ctx)
	var most, total float64
	for i := range after {
		most, total = max(most, after[i]-before[i]), total+after[i]-before[i]
	}
	if err == nil && total == 0 {
		err = errors.New("the shards get no reads")
	}
	return most / total * shardCount, err
}

func (p *pool) reads(ctx context.Context) (counts []float64, err error) {
	for _, shard := range p.shards {
		info, err := rig.Ask(ctx, shard.Address(), "INFO", "commandstats")
		if err != nil {
			return nil, err
		}
		calls, _, _ := strings.Cut(strings.TrimPrefix(resp.InfoFields(info.String())["cmdstat_get"], "calls="), ",")
		count, err := strconv.ParseFloat(cmp.Or(calls, "0"), 64)
		if err != nil {
			return nil, err
		}
		counts = append(counts, count)
	}
	return counts, nil
}
