package balancer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/balance"
	"keyway/internal/control/state"
	"keyway/internal/control/survey"
	"keyway/internal/load"
	"keyway/router"
)

const (
	memoryInterval = time.Minute
	// A giver has sizedKeys of its keys measured, in half a second, and again after sizesLife.
	sizedKeys          = 5000
	sizedKeysPerSecond = 10_000
	sizesLife          = 10 * time.Minute

	maxAskedAtOnce = 32
)

// memoryReadings are the shards' by index, under one placement. They are empty until first read.
type memoryReadings struct {
	shards []balance.Memory
	epoch  uint64
	due    time.Time
	err    error
}

type sizeSample struct {
	keys  []load.Key
	epoch uint64
	at    time.Time
}

// advise asks for details only once some shard has too much. Unless fresh is set, it may return a recent plan.
func (b *Balancer) advise(ctx context.Context, fresh bool) (advice balance.Advice, err error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	config, record := b.pool.Served()
	now, epoch := time.Now(), record.Placement.Epoch()
	pool := balance.Pool{Placement: record.Placement, History: historyOf(record, now)}
	for _, served := range b.served {
		if served.Epoch() != epoch {
			pool.History.Former = append(pool.History.Former, served.Placement)
		}
	}
	maps.DeleteFunc(b.sizes, func(_ string, s sizeSample) bool { return s.epoch != epoch || now.Sub(s.at) >= sizesLife })
	if pool.Load, err = b.fleetLoad(ctx, pool.Placement, false); err != nil {
		return advice, err
	}
	if pool.Memory, err = b.recentMemory(ctx, config, epoch); err != nil {
		return advice, err
	}
	givers := pool.Givers()
	if len(givers.All()) == 0 {
		return pool.Advise(givers, nil)
	}
	if last := b.planned; last.epoch == epoch && slices.Equal(last.givers, givers.All()) && now.Sub(last.at) < planLife && (!fresh || last.advice.Plan == nil) {
		return last.advice, nil
	}

	sizes, err := b.sampleSizes(ctx, config, pool.Placement, givers.All())
	if err == nil {
		pool.Load, err = b.fleetLoad(ctx, pool.Placement, true)
	}
	if err == nil { // A plan must know where there is room now.
		err = b.readMemory(ctx, config)
	}
	if err == nil {
		advice, err = pool.Advise(givers, sizes)
	}
	if err != nil { // It is not tried again at once, since that would burden the shards.
		advice = balance.Advice{Verdict: balance.Waiting, Reason: err.Error()}
	}
	if ctx.Err() == nil {
		b.planned = planned{advice, epoch, givers.All(), now}
	}
	return advice, nil
}

func (b *Balancer) fleetLoad(ctx context.Context, placement *router.Placement, detailed bool) (total load.Report, err error) {
	view, _ := b.pool.State.View()
	reports := make([]load.Report, len(view.Members))
	err = parallel.UntilError(ctx, view.Members, maxAskedAtOnce, func(ctx context.Context, i int, member state.Member) (err error) {
		switch reports[i], err = b.pool.Load(ctx, member, detailed); {
		case err != nil:
			return fmt.Errorf("the load of proxy %s is unknown: %w", member.ID, err)
		case !fits(reports[i], placement):
			return fmt.Errorf("proxy %s does not serve epoch %d", member.ID, placement.Epoch())
		}
		return nil
	})
	for _, report := range reports {
		total.Add(report)
	}
	return total, err
}

func fits(report load.Report, placement *router.Placement) bool {
	shards := len(placement.Shards())
	return report.Epoch == placement.Epoch() && max(len(report.Partitions[0]), len(report.Partitions[1])) <= placement.Partitions() &&
		!slices.ContainsFunc(report.Periods[:], func(p load.Period) bool { return len(p.Shards) != shards })
}

// recentMemory first reads the shards an interval after their placement began. Until then they count as empty.
func (b *Balancer) recentMemory(ctx context.Context, config conf.Pool, epoch uint64) ([]balance.Memory, error) {
	if b.memory.epoch != epoch {
		b.memory = memoryReadings{shards: make([]balance.Memory, len(config.Shards)), epoch: epoch, due: time.Now().Add(memoryInterval)}
	}
	if time.Now().After(b.memory.due) {
		for i, shard := range b.memory.shards {
			b.memory.shards[i].EarlierBytes = shard.UsedBytes
		}
		b.memory.due, b.memory.err = time.Now().Add(memoryInterval), b.readMemory(ctx, config)
	}
	return b.memory.shards, b.memory.err
}

// readMemory brings the slice that recentMemory returns up to date.
func (b *Balancer) readMemory(ctx context.Context, config conf.Pool) error {
	return parallel.UntilError(ctx, config.Shards, maxAskedAtOnce, func(ctx context.Context, i int, shard conf.Shard) error {
		usage, err := survey.MemoryUsage(ctx, config, shard.Primary)
		if err != nil {
			return fmt.Errorf("the memory of shard %s is unknown: %w", shard.Name, err)
		}
		memory := &b.memory.shards[i]
		memory.UsedBytes, memory.LimitBytes, memory.Evicts = float64(usage.UsedBytes), float64(usage.LimitBytes), usage.Evicts
		return nil
	})
}

func (b *Balancer) sampleSizes(ctx context.Context, config conf.Pool, placement *router.Placement, givers []int) ([]load.Key, error) {
	samples := make([]sizeSample, len(givers))
	err := parallel.UntilError(ctx, givers, maxAskedAtOnce, func(ctx context.Context, i, giver int) (err error) {
		shard := config.Shards[giver]
		if sample, known := b.sizes[shard.Name]; known {
			samples[i] = sample
			return nil
		}
		samples[i] = sizeSample{epoch: placement.Epoch(), at: time.Now()}
		samples[i].keys, err = survey.Sizes(ctx, config, placement, shard.Name, survey.Options{Keys: sizedKeys, KeysPerSecond: sizedKeysPerSecond})
		return err
	})
	if err != nil {
		return nil, err
	}
	var keys []load.Key
	for i, giver := range givers {
		b.sizes[config.Shards[giver].Name], keys = samples[i], append(keys, samples[i].keys...)
	}
	return keys, nil
}
