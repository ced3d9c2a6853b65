package transfer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"keyway/internal/base/parallel"
	"keyway/internal/shard/fence"
)

const (
	// maintenanceInterval is how often targets are audited and dirty keys copied unasked.
	maintenanceInterval = 500 * time.Millisecond
	// lingerTimeout bounds the wait for the last replies of a transfer that has ended.
	lingerTimeout = 2 * time.Second
	// CatchUp hopes for a round as short as quickRound. Distant or busy servers
	// never give one, so each round lowers its hopes, as far as slowRound.
	quickRound = 5 * time.Millisecond
	slowRound  = time.Second
	// Under a bandwidth limit, a batch is at most a second's worth over this.
	batchesPerSecond = 50
	// Sources send their snapshots in about so many waves. All at once they would
	// starve the clients of shards that share a machine, and fill the spool's disk.
	snapshotWaves = 4
)

var (
	errClosed    = errors.New("the transfer is closed")
	errAbandoned = errors.New("the attempt was abandoned")
)

// Transfer is a running [Plan]. Calls to CatchUp and Finish must not overlap.
type Transfer struct {
	plan       Plan
	targets    []*target
	followers  []*follower
	disk       *disk
	limiter    *rate.Limiter
	batchBytes int

	life context.Context
	end  context.CancelCauseFunc
	// lingering outlasts life by lingerTimeout.
	lingering context.Context
	workers   sync.WaitGroup
	// abandon ends the last attempt, which sets the followers going again.
	abandon context.CancelCauseFunc

	finishing, finished  atomic.Bool
	sentBytes, dirtyKeys atomic.Int64
}

// Start connects to the plan's servers and begins to copy. ctx bounds only this call.
func Start(ctx context.Context, plan Plan) (*Transfer, error) {
	t := newTransfer(plan)
	for index, server := range plan.Sources {
		s := &source{Server: server, snapshot: newSpool(t.disk), stream: newSpool(t.disk), life: t.life}
		t.followers = append(t.followers, newFollower(t, index, s))
	}
	if err := t.open(ctx); err != nil {
		t.Close()
		return nil, err
	}
	turns := semaphore.NewWeighted(int64(len(t.followers)+snapshotWaves-1) / snapshotWaves)
	for _, f := range t.followers {
		t.workers.Go(func() {
			if turns.Acquire(t.life, 1) != nil {
				return
			}
			t.workers.Go(func() { t.end(f.source.receive(plan.KeepSettings)) })
			t.end(f.run(t.life, func() { turns.Release(1) }))
		})
	}
	t.workers.Go(func() { t.end(t.watchTargets()) })
	return t, nil
}

// Load copies the keys of an RDB file to the plan's targets, as source 0.
func Load(ctx context.Context, plan Plan, snapshot io.Reader) (Progress, error) {
	t := newTransfer(plan)
	defer t.Close()
	if err := t.open(ctx); err != nil {
		return Progress{Phase: Failed}, err
	}
	defer context.AfterFunc(ctx, func() { t.end(context.Cause(ctx)) })()
	c := &copier{transfer: t, links: make([]*link, len(t.targets))}
	defer c.closeLinks()
	libraries, err := c.copySnapshot(snapshot)
	if err == nil {
		err = c.copyLibraries(nil, slices.DeleteFunc(libraries, fence.IsSource))
	}
	if err == nil {
		err = t.audit()
	}
	progress := Progress{Phase: Finished, Keys: c.movedKeys.Load(), EstimatedKeys: c.movedKeys.Load(), Bytes: t.sentBytes.Load()}
	if err != nil {
		progress.Phase = Failed
		return progress, causeOr(ctx, err)
	}
	return progress, nil
}

func newTransfer(plan Plan) *Transfer {
	t := &Transfer{plan: plan, batchBytes: maxBatchBytes, abandon: func(error) {}}
	t.disk = &disk{dir: plan.SpoolDir, maxBytes: cmp.Or(plan.MaxSpoolBytes, defaultMaxSpoolBytes)}
	if plan.BytesPerSecond > 0 {
		t.batchBytes = min(maxBatchBytes, 1+plan.BytesPerSecond/batchesPerSecond)
	}
	t.limiter = newLimiter(plan.BytesPerSecond, t.batchBytes)
	t.life, t.end = context.WithCancelCause(context.Background())
	lingering, endAfterlife := context.WithCancel(context.Background())
	t.lingering = lingering
	context.AfterFunc(t.life, func() { time.AfterFunc(lingerTimeout, endAfterlife) })
	for _, server := range plan.Targets {
		t.targets = append(t.targets, &target{Target: server, allowEviction: plan.AllowEviction})
	}
	return t
}

func (t *Transfer) open(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { t.end(context.Cause(ctx)) })()
	var group errgroup.Group
	for _, target := range t.targets {
		group.Go(func() error { return target.open(t.life) })
	}
	for _, f := range t.followers {
		group.Go(f.open)
	}
	return causeOr(ctx, group.Wait())
}

// admit waits until the bandwidth limit allows a batch.
func (t *Transfer) admit(sizeBytes int) error {
	t.sentBytes.Add(int64(sizeBytes))
	if t.finishing.Load() {
		return t.Err()
	}
	return causeOr(t.life, pace(t.life, t.limiter, sizeBytes))
}

func newLimiter(perSecond, burst int) *rate.Limiter {
	if perSecond <= 0 {
		return rate.NewLimiter(rate.Inf, burst)
	}
	return rate.NewLimiter(rate.Limit(perSecond), min(burst, perSecond))
}

// pace is WaitN for any amount, even one above the limiter's burst.
func pace(ctx context.Context, limiter *rate.Limiter, amount int) error {
	for ; amount > 0; amount -= limiter.Burst() {
		if err := limiter.WaitN(ctx, min(amount, limiter.Burst())); err != nil {
			return err
		}
	}
	return nil
}

func (t *Transfer) watchTargets() error {
	ticker := time.NewTicker(maintenanceInterval)
	defer ticker.Stop()
	for {
		select {
		case <-t.life.Done():
			return t.Err()
		case <-ticker.C:
			if err := t.audit(); err != nil {
				return err
			}
		}
	}
}

func (t *Transfer) audit() error {
	return parallel.Try(t.targets, len(t.targets), func(_ int, target *target) error { return target.audit() })
}

// AwaitSnapshots returns when the snapshots are copied. If ctx ends first, the transfer goes on.
func (t *Transfer) AwaitSnapshots(ctx context.Context) error {
	for _, f := range t.followers {
		select {
		case <-f.copied:
		case <-t.Done():
			return t.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// CatchUp returns when the snapshots are copied and a [Transfer.Finish] would be
// quick. It finds that out by rehearsing one while the writes go on. If ctx ends
// first, the transfer goes on.
func (t *Transfer) CatchUp(ctx context.Context) error {
	for hope := quickRound; ; hope = min(hope+hope/4, slowRound) {
		began := time.Now()
		if err := t.round(ctx, false); err != nil {
			return err
		}
		if time.Since(began) <= hope {
			return nil
		}
	}
}

// Finish is called once writes to moving keys have stopped. When it returns nil
// the targets hold exactly those keys, and the transfer stands still: what a
// source does to its own copies from then on, such as expiring them, must not reach
// their new owners. CatchUp, Finish or Resume sets it going again. If ctx ends first,
// the transfer goes on.
func (t *Transfer) Finish(ctx context.Context) error {
	t.finishing.Store(true)
	defer t.finishing.Store(false)
	err := t.round(ctx, true)
	t.finished.Store(err == nil)
	return err
}

// Resume sets a transfer going again that [Transfer.Finish] has brought to a stand.
func (t *Transfer) Resume() {
	t.abandon(errAbandoned)
	t.finished.Store(false)
}

// round has every follower serve a barrier, and then audits the targets.
func (t *Transfer) round(ctx context.Context, final bool) error {
	t.Resume()
	attempt, abandon := context.WithCancelCause(t.life)
	t.abandon = abandon

	done := make(chan error, 1)
	go func() {
		err := parallel.Try(t.followers, len(t.followers), func(_ int, f *follower) error { return f.await(attempt, final) })
		if err == nil {
			if err = t.audit(); err != nil {
				t.end(err)
			}
		}
		done <- err
	}()
	select {
	case err := <-done:
		return causeOr(t.life, err)
	case <-ctx.Done():
		abandon(errAbandoned)
		return causeOr(t.life, context.Cause(ctx))
	}
}

// Done is closed when the transfer has failed for good, or is closed.
func (t *Transfer) Done() <-chan struct{} { return t.life.Done() }

// Err is nil until [Transfer.Done] is closed. Unless it is [ErrRestart] or comes
// from Close, another transfer of the same plan would fail too.
func (t *Transfer) Err() error { return context.Cause(t.life) }

// Close ends the transfer. Nothing is written to a target after it returns,
// unless the target has stalled with a batch unread.
func (t *Transfer) Close() {
	t.end(errClosed)
	t.workers.Wait()
	for _, f := range t.followers {
		f.source.snapshot.discard()
		f.source.stream.discard()
	}
}
