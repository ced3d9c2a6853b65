package backup

import (
	"context"
	"fmt"
	"slices"
	"time"

	"keyway/internal/base/parallel"
	"keyway/internal/control/state"
	"keyway/internal/control/transfer"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/router"
)

const (
	// replyTimeout bounds the wait for a server's answer to a simple question.
	replyTimeout = 30 * time.Second
	// pollInterval is how often progress is reported, and a busy server asked again.
	pollInterval = 100 * time.Millisecond
)

// Pool is what a job works on. Its placement must not change meanwhile.
type Pool struct {
	Name      string
	Placement *router.Placement
	// Shards are in the placement's order. Each has a Dial that logs in.
	Shards []transfer.Server
	// Databases are those that the pool uses, or nil for all.
	Databases []int
	// SharedWith is [control.Pool.SharedWith].
	SharedWith string
	// SpoolDir is the proxy's data folder. ShardsLogThere says that the shards keep their files in it.
	SpoolDir       string
	ShardsLogThere bool
	// Leftovers is [state.Record.Leftovers].
	Leftovers func(shard string) func(key []byte) bool
	// Hold calls during while no client's command is under way, until that succeeds once.
	Hold   func(ctx context.Context, during func(context.Context) error) error
	Report func(state.Progress)
	// Rollback is [state.Record.Rollback] as the job found it, and SetRollback stores that.
	Rollback    string
	SetRollback func(ctx context.Context, dir string) error
	// NoteSettings and NoteCopySettings are those of [control.Task].
	NoteCopySettings func(ctx context.Context) error
	NoteSettings     func(ctx context.Context, settings ...state.Setting) error
	// RefuseWrites is [control.Task.RefuseWrites].
	RefuseWrites func(ctx context.Context, refusal string) error
	// Lifetime outlasts an abort of the job, and ends when the job is no longer this proxy's.
	Lifetime context.Context

	// notes end the job's summary, whether it succeeds or not.
	notes []string
}

func (p *Pool) note(format string, args ...any) {
	p.notes = append(p.notes, fmt.Sprintf(format, args...))
}

func (p *Pool) uses(database int) bool {
	return p.Databases == nil || slices.Contains(p.Databases, database)
}

// plan returns a plan that brings every key to its shard.
func (p *Pool) plan(options Options) transfer.Plan {
	plan := transfer.Plan{
		Databases: p.Databases, SpoolDir: p.SpoolDir, AllowEviction: options.AllowEviction, KeepSettings: true,
		Merge: options.Existing == Merge,
		Route: func(_ int, key []byte) int { return max(p.Placement.Shard(key), transfer.Stays) },
	}
	for _, shard := range p.Shards {
		plan.Targets = append(plan.Targets, transfer.Target{Server: shard, Libraries: true})
	}
	return plan
}

// deleteLibraries spares the fence, and a server that keeps its functions from the pool.
func deleteLibraries(s resp.Session) error {
	libraries, err := s.Do("FUNCTION", "LIST")
	if resp.IsRefusal(err) {
		return nil
	}
	for _, library := range libraries.Elements {
		if name, _ := library.Field("library_name"); err == nil && !fence.IsLibrary(name.String()) {
			_, err = s.Do("FUNCTION", "DELETE", name.String())
		}
	}
	return err
}

// ask lends a session that ends with ctx.
func ask(ctx context.Context, server transfer.Server, use func(resp.Session) error) error {
	s, err := server.Connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	s.Timeout = replyTimeout
	return use(s)
}

// allShards visits them all at once, and names the one that fails first, which ends the others' context.
func (p *Pool) allShards(ctx context.Context, visit func(ctx context.Context, shard int) error) error {
	return parallel.UntilError(ctx, p.Shards, len(p.Shards), func(ctx context.Context, index int, shard transfer.Server) error {
		if err := visit(ctx, index); err != nil {
			return fmt.Errorf("shard %v: %w", shard, err)
		}
		return nil
	})
}

func (p *Pool) askEachShard(ctx context.Context, use func(shard int, s resp.Session) error) error {
	return p.allShards(ctx, func(ctx context.Context, shard int) error {
		return ask(ctx, p.Shards[shard], func(s resp.Session) error { return use(shard, s) })
	})
}

// poll asks until the answer is yes or an error, and gives up with a no once timeout has passed.
func poll(ctx context.Context, timeout time.Duration, question func() (bool, error)) (bool, error) {
	for deadline := time.Now().Add(timeout); ; {
		if yes, err := question(); yes || err != nil || time.Now().After(deadline) {
			return yes, err
		}
		if !parallel.Sleep(ctx, pollInterval) {
			return false, context.Cause(ctx)
		}
	}
}

// reporting runs work, and reports what progress says meanwhile and at the end.
func (p *Pool) reporting(progress func() state.Progress, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	for {
		p.Report(progress())
		select {
		case err := <-done:
			p.Report(progress())
			return err
		case <-time.After(pollInterval):
		}
	}
}
