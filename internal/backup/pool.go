package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/internal/control/state"
	"keyway/internal/fence"
	"keyway/internal/resp"
	"keyway/internal/transfer"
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
	// SpoolDir is the proxy's data folder. ShardsLogThere says that the shards keep their files in it.
	SpoolDir       string
	ShardsLogThere bool
	// Leftovers is [state.Record.Leftovers].
	Leftovers func(shard string) func(key []byte) bool
	// Hold calls during while no client's command is under way, until that succeeds once.
	Hold   func(ctx context.Context, during func(context.Context) error) error
	Report func(state.Progress)
	// SetRollback stores [state.Job.Rollback].
	SetRollback func(ctx context.Context, dir string) error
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

// session is a connection for questions to a server.
type session struct{ client *resp.Client }

func (s session) do(args ...string) (resp.Value, error) {
	if err := s.client.SetDeadline(time.Now().Add(replyTimeout)); err != nil {
		return resp.Value{}, err
	}
	reply, err := s.client.Do(args...)
	if err != nil {
		return reply, fmt.Errorf("%s: %w", args[0], err)
	}
	return reply, nil
}

func (s session) info() (map[string]string, error) {
	reply, err := s.do("INFO")
	return resp.InfoFields(reply.String()), err
}

// infoNumber returns 0 for a field that is missing.
func infoNumber(info map[string]string, name string) int64 {
	number, _ := strconv.ParseInt(info[name], 10, 64)
	return number
}

// setting returns "" if the server does not tell.
func (s session) setting(name string) string {
	reply, _ := s.do("CONFIG", "GET", name)
	value, _ := reply.Field(name)
	return value.String()
}

func isRefusal(err error) bool {
	_, is := errors.AsType[resp.ServerError](err)
	return is
}

// deleteLibraries spares the fence, and a server that keeps its functions from the pool.
func (s session) deleteLibraries() error {
	libraries, err := s.do("FUNCTION", "LIST")
	if isRefusal(err) {
		return nil
	}
	for _, library := range libraries.Elements {
		if name, _ := library.Field("library_name"); err == nil && !fence.IsLibrary(name.String()) {
			_, err = s.do("FUNCTION", "DELETE", name.String())
		}
	}
	return err
}

// ask lends a session that ends with ctx.
func ask(ctx context.Context, server transfer.Server, use func(session) error) error {
	conn, err := server.Dial(ctx)
	if err != nil {
		return fmt.Errorf("unreachable: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	return use(session{resp.NewClient(conn)})
}

// eachShard visits the shards side by side. The first error ends the others' context.
func (p *Pool) eachShard(ctx context.Context, visit func(ctx context.Context, shard int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for index, shard := range p.Shards {
		group.Go(func() error {
			if err := visit(ctx, index); err != nil {
				return fmt.Errorf("shard %v: %w", shard, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (p *Pool) askEachShard(ctx context.Context, use func(shard int, s session) error) error {
	return p.eachShard(ctx, func(ctx context.Context, shard int) error {
		return ask(ctx, p.Shards[shard], func(s session) error { return use(shard, s) })
	})
}

// poll asks until the answer is yes or an error, and gives up with a no once timeout has passed.
func poll(ctx context.Context, timeout time.Duration, question func() (bool, error)) (bool, error) {
	for deadline := time.Now().Add(timeout); ; {
		if yes, err := question(); yes || err != nil || time.Now().After(deadline) {
			return yes, err
		}
		select {
		case <-ctx.Done():
			return false, context.Cause(ctx)
		case <-time.After(pollInterval):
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
