// Package balancer measures a pool for package balance, and acts on its advice.
//
// Every proxy runs one, but only the elected proxy's measures and decides. While the shards are
// even, that costs a small report from each proxy every two seconds, and an INFO from each shard
// every minute. The budget and the pauses are read from the record, so they outlast a proxy.
package balancer

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/balance"
	"keyway/internal/control/state"
	"keyway/internal/load"
	"keyway/router"
)

const (
	interval = 2 * time.Second
	// planLife is how long a plan that is not run is shown before it is worked out again.
	planLife = 30 * time.Second
	// noteInterval keeps a verdict that flickers from filling the record and the log.
	noteInterval = time.Minute
	// maxRemembered placements are several times what balancing may make within its horizon.
	maxRemembered = 32
)

// Pool is what a balancer needs of its pool.
type Pool struct {
	State  *state.Pool
	Logger *slog.Logger
	// Served returns the settings, with the shards being served, and the record that they follow from.
	Served func() (conf.Pool, state.Record)
	Leads  func() bool
	// Load asks a member, which may be this proxy.
	Load func(ctx context.Context, member state.Member, detailed bool) (load.Report, error)
	// Move stores a job for a plan. Once the record has the job, note may add to it or refuse it.
	Move func(ctx context.Context, plan *balance.Plan, note func(*state.Record) error) error
}

// Balancer is safe for concurrent use.
type Balancer struct {
	pool   Pool
	advice atomic.Pointer[balance.Advice] // Nil unless this proxy decides.

	// mutex guards the rest, and is held while measuring.
	mutex   sync.Mutex
	served  []servedPlacement // Oldest first.
	memory  memoryReadings
	sizes   map[string]sizeSample // By shard.
	planned planned
}

type servedPlacement struct {
	*router.Placement
	until time.Time
}

// planned is the latest advice that needed details, and what it was for.
type planned struct {
	advice balance.Advice
	epoch  uint64
	givers []int
	at     time.Time
}

// New returns a balancer that does nothing until [Balancer.Run].
func New(pool Pool) *Balancer { return &Balancer{pool: pool, sizes: map[string]sizeSample{}} }

// Advice is the latest, or nil unless this proxy is the elected one and balancing is on.
func (b *Balancer) Advice() *balance.Advice { return b.advice.Load() }

// Run decides until ctx ends.
func (b *Balancer) Run(ctx context.Context) {
	for ; ctx.Err() == nil; parallel.Sleep(ctx, interval) {
		config, record := b.pool.Served()
		b.remember(record.Placement, time.Now())
		if config.Balance == conf.BalanceOff || !b.pool.Leads() {
			b.advice.Store(nil)
			continue
		}
		advice := b.decide(ctx, config.Balance)
		b.advice.Store(&advice)
	}
}

// remember runs on every proxy, so that a newly elected one knows where partitions have been.
func (b *Balancer) remember(placement *router.Placement, now time.Time) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.served = slices.DeleteFunc(b.served, func(s servedPlacement) bool {
		return s.Epoch() == placement.Epoch() || now.Sub(s.until) >= balance.Horizon
	})
	b.served = append(slices.Delete(b.served, 0, max(len(b.served)+1-maxRemembered, 0)), servedPlacement{placement, now})
}

func (b *Balancer) decide(ctx context.Context, mode conf.BalanceMode) balance.Advice {
	view, _ := b.pool.State.View()
	if move, found := latestMove(view.Record); found && view.Job != nil && view.Job.ID == move.Job {
		return balance.Advice{Verdict: balance.Moving, Reason: move.Reason}
	}
	if reason := standstill(view, time.Now()); reason != "" {
		return balance.Advice{Verdict: balance.Waiting, Reason: reason}
	}
	delay := delayOf(view, time.Now())
	mayMove := mode == conf.BalanceAuto && delay == ""
	advice, err := b.advise(ctx, mayMove)
	switch {
	case err != nil:
		return balance.Advice{Verdict: balance.Waiting, Reason: err.Error()}
	case advice.Plan == nil || mode != conf.BalanceAuto:
	case !mayMove:
		advice.Verdict, advice.Reason = balance.Waiting, advice.Reason+", but "+delay
	default:
		if err = b.start(ctx, advice); err == nil {
			advice.Verdict, advice.Plan = balance.Moving, nil
			return advice
		}
		advice.Verdict, advice.Reason = balance.Waiting, advice.Reason+", but it could not start: "+err.Error()
	}
	b.note(ctx, view.Record, advice)
	return advice
}

// Plan works the advice out afresh, on any proxy. It is for an operator, whom no pause or budget holds back.
func (b *Balancer) Plan(ctx context.Context) (balance.Advice, error) {
	if config, _ := b.pool.Served(); config.Balance == conf.BalanceOff {
		return balance.Advice{}, errors.New("the pool has balance: off, so nothing is advised")
	}
	return b.advise(ctx, true)
}

func (b *Balancer) start(ctx context.Context, advice balance.Advice) error {
	err := b.pool.Move(ctx, advice.Plan, func(r *state.Record) error {
		if r.Switches.FailoverFrozen { // It may have been frozen while the plan was made.
			return errors.New(frozen)
		}
		r.NoteDecision(state.Decision{Time: time.Now().UTC(), Verdict: balance.Moving, Reason: advice.Reason, Job: r.Job.ID})
		return nil
	})
	if err == nil {
		b.pool.Logger.Info("balancing has started a move", "reason", advice.Reason, "bytes", advice.Plan.Bytes)
	}
	return err
}

// note stores a verdict that differs from the last one stored.
func (b *Balancer) note(ctx context.Context, record state.Record, advice balance.Advice) {
	last := state.Decision{Verdict: balance.Even}
	if count := len(record.Decisions); count > 0 {
		last = record.Decisions[count-1]
	}
	if last.Verdict == advice.Verdict || last.Verdict != balance.Moving && time.Since(last.Time) < noteInterval {
		return
	}
	_, err := b.pool.State.Update(ctx, func(r *state.Record) error {
		r.NoteDecision(state.Decision{Time: time.Now().UTC(), Verdict: advice.Verdict, Reason: advice.Reason})
		return nil
	})
	if err == nil { // Otherwise the next round tries again.
		b.pool.Logger.Info("balancing has a new verdict", "verdict", advice.Verdict, "reason", advice.Reason)
	}
}
