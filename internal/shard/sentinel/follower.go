// Package sentinel finds shards' servers through Redis Sentinels, and follows their
// failovers. Every Sentinel is asked each second, and at once when any announces news.
// An event itself is never believed, since those before it may have been missed.
package sentinel

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"keyway/conf"
)

const pollInterval = time.Second

// Follower knows where the Sentinels have some shards. It is safe for concurrent use.
type Follower struct {
	settings conf.Failover
	// pool returns the newest settings, whose certificates a reload may have replaced.
	pool    func() conf.Pool
	logger  *slog.Logger
	changed chan struct{}

	mutex sync.Mutex
	known map[string]claim // by name
}

// claim is what one Sentinel says of one shard.
type claim struct {
	conf.Shard
	// epoch rises with every failover.
	epoch int64
}

// New returns a follower that knows no shard yet.
func New(pool func() conf.Pool, logger *slog.Logger) *Follower {
	return &Follower{settings: pool().Failover, pool: pool, logger: logger, changed: make(chan struct{}, 1), known: map[string]claim{}}
}

// Changed receives a value after any shard's servers have changed. It has one reader.
func (f *Follower) Changed() <-chan struct{} { return f.changed }

// Find returns shards by name, and follows them from now on. It asks only for new ones.
func (f *Follower) Find(ctx context.Context, names []string) (map[string]conf.Shard, error) {
	shards, missing := f.lookUp(names)
	if len(missing) == 0 {
		return shards, nil
	}
	failure := f.refresh(ctx, missing)
	switch shards, missing = f.lookUp(names); {
	case len(missing) == 0:
		return shards, nil
	case failure != nil:
		return nil, failure
	}
	return nil, fmt.Errorf("no Sentinel monitors a primary named %q", missing[0])
}

// Recheck is [Follower.Find] that asks in any case, and goes by those that answer before ctx ends.
func (f *Follower) Recheck(ctx context.Context, names []string) (map[string]conf.Shard, error) {
	err := f.refresh(ctx, names)
	shards, _ := f.lookUp(names)
	return shards, err
}

func (f *Follower) lookUp(names []string) (shards map[string]conf.Shard, missing []string) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	shards = make(map[string]conf.Shard, len(names))
	for _, name := range names {
		if found, known := f.known[name]; known {
			shards[name] = found.Shard
		} else {
			missing = append(missing, name)
		}
	}
	return shards, missing
}

// Run follows the shards until ctx ends.
func (f *Follower) Run(ctx context.Context) {
	var listeners sync.WaitGroup
	defer listeners.Wait()
	news := make(chan struct{}, 1)
	for _, address := range f.settings.Sentinels {
		listeners.Go(func() { f.listen(ctx, address, news) })
	}
	for away := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-news:
		case <-time.After(pollInterval):
		}
		f.mutex.Lock()
		names := slices.Collect(maps.Keys(f.known))
		f.mutex.Unlock()
		err := f.refresh(ctx, names)
		if err != nil && !away && ctx.Err() == nil {
			f.logger.Warn("serving the primaries last known", "error", err)
		}
		away = err != nil
	}
}

// refresh fails only if no Sentinel answers. A failover is believed as soon as one
// tells of it, so that a silent one delays nothing.
func (f *Follower) refresh(ctx context.Context, names []string) error {
	answers, failures := make([]map[string]claim, len(f.settings.Sentinels)), make([]error, len(f.settings.Sentinels))
	var asking sync.WaitGroup
	for i, address := range f.settings.Sentinels {
		asking.Go(func() {
			answers[i], failures[i] = f.ask(ctx, address, names)
			for _, claimed := range answers[i] {
				f.update(claimed, func(known claim) bool { return claimed.epoch > known.epoch })
			}
		})
	}
	asking.Wait()
	for _, name := range names {
		f.settle(name, answers)
	}
	if !slices.Contains(failures, nil) {
		return fmt.Errorf("no Sentinel answers: %w", errors.Join(failures...))
	}
	return nil
}

// settle takes on changes that raise no epoch: of replicas, and of a primary that the
// operator has had monitored anew. For that, a majority must agree and none object.
func (f *Follower) settle(name string, answers []map[string]claim) {
	backers := map[conf.Address][]claim{}
	for _, answer := range answers {
		if claimed, found := answer[name]; found {
			backers[claimed.Primary] = append(backers[claimed.Primary], claimed)
		}
	}
	for primary, claims := range backers {
		f.update(claims[0], func(known claim) bool {
			return primary == known.Primary && claims[0].epoch == known.epoch || len(backers) == 1 && len(claims) > len(answers)/2
		})
	}
}

func (f *Follower) update(next claim, supersedes func(known claim) bool) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	known, found := f.known[next.Name]
	if found && !supersedes(known) {
		return
	}
	f.known[next.Name] = next
	if found && !slices.Equal(known.Servers(), next.Servers()) {
		signal(f.changed)
	}
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}
