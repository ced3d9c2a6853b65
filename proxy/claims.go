package proxy

import (
	"cmp"
	"errors"
	"fmt"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/crossshard"
	"keyway/proxy/internal/keyspace"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/pubsub"
	"keyway/proxy/internal/task"
)

var (
	errCrossShardWritesOff = errors.New("cross_shard_writes is false")
	errCluster             = errors.New("the pool is a Redis Cluster")
)

// obstacle says why the pool cannot run a transaction across shards, or is nil.
func (f *frontend) obstacle() error {
	switch {
	case f.config.CrossShardWrites:
		return f.claims.Obstacle()
	case f.pool.IsCluster:
		return errCluster
	}
	return errCrossShardWritesOff
}

// homeOf returns the pool that holds a key.
func homeOf(c *client, key []byte) *frontend { return c.worker.frontends[c.pool.Home(key).Index] }

// refuseApart is the error for a lone command whose keys only a claim could bring together, or nil if the pool can make one.
func refuseApart(c *client, cmd *call.Call) error {
	if obstacle := homeOf(c, cmd.Args[cmd.KeyIndexes()[0]]).obstacle(); obstacle != nil {
		return fmt.Errorf("%w, and %w", c.pool.KeysApart(cmd), obstacle)
	}
	return nil
}

// coordinatorFor returns the coordinator that a command must go to, or nil if it needs no claim or can have none.
func coordinatorFor(c *client, cmd *call.Call) *commit.Coordinator {
	var home *pool.Pool
	switch {
	case !c.worker.handlers[cmd.Spec.ID].mayClaim:
	case cmd.Spec == call.Exec:
		if q := c.transaction; q != nil && q.Failure == nil && !q.StaysTogether(c.pool, c.watch) {
			home = c.pool.Home(q.FirstKey)
		}
	default:
		// MSET and DEL have always worked across pools, where no claim reaches.
		var mixed bool
		if home, mixed = commit.Home(c.pool, cmd, nil); mixed && cmd.Spec.Route == command.RouteFanOut {
			return nil
		}
	}
	if home == nil || c.worker.frontends[home.Index].obstacle() != nil {
		return nil
	}
	return c.worker.frontends[home.Index].coordinator
}

// endTransactions takes a pool's idle records off its shards, and reports whether nothing is under way any more.
func (f *frontendShared) endTransactions() bool {
	idle := true
	f.onEveryLoop(func(side *frontend) {
		side.coordinator.ClearSlots()
		idle = idle && side.coordinator.Idle()
	})
	return idle
}

// passGate keeps a command from keys that are claimed, and behind the client's own transactions that have not been sent yet.
func passGate(c *client, cmd *call.Call) (result verdict, stopped bool) {
	claims := coordinatorFor(c, cmd) != nil
	if c.submitted = c.submitted && c.head != nil; c.submitted && !claims && cmd.Spec != call.Multi {
		return c.wait(waitBarrier), true
	}
	if cmd.Blocks() { // It waits in its task, where a hang-up ends that.
		return taken, false
	}
	turn, refusal := c.worker.gates.Check(c.pool, cmd, claims, c)
	switch {
	case refusal != nil:
		return c.reject(cmd, refusal), true
	case turn != nil:
		c.turn = turn
		return c.wait(waitRelease), true
	}
	return taken, false
}

// runAtomically hands a command to a coordinator. Where it can, it does so without the barrier,
// so that a pipeline of them shares one claim.
func runAtomically(c *client, cmd *call.Call, to *commit.Coordinator) verdict {
	if stalled := to.Stalled(); stalled != nil {
		return c.waitIn(stalled)
	}
	if c.tracker != nil || !to.Gathers(cmd) {
		return c.startTask(cmd, func(t *task.Task, cmd *call.Call) outcome.Reply { return runAlone(c, t, cmd, to) })
	}
	c.submitted = true
	to.Submit(c, &commit.Transaction{Cmd: cmd.Clone()}, c.accept(cmd))
	return taken
}

// runAlone is [runAtomically] inside a task.
func runAlone(c *client, t *task.Task, cmd *call.Call, to *commit.Coordinator) outcome.Reply {
	return to.Run(t, &commit.Transaction{Cmd: cmd, KeepsWatch: c.watch != nil})
}

// tryAtomically tries a blocking command once, over keys that may not share it.
func tryAtomically(c *client) task.Func {
	return func(t *task.Task, cmd *call.Call) outcome.Reply {
		if refusal := refuseApart(c, cmd); refusal != nil {
			return outcome.Error(refusal)
		}
		return runAlone(c, t, cmd, homeOf(c, cmd.Args[cmd.KeyIndexes()[0]]).coordinator)
	}
}

// coordinatorHost is a frontend as its coordinator sees it.
type coordinatorHost frontend

func (f *coordinatorHost) Planner(spec *command.Spec) commit.Planner {
	if way := f.worker.handlers[spec.ID].apart; way != nil {
		return way.Plan
	}
	if spec == call.Scan {
		return crossshard.Reading(keyspace.Scan)
	}
	return nil
}

func (f *coordinatorHost) Permit(poolName, user string, cmd *call.Call) error {
	from := (*frontend)(f)
	for _, other := range f.worker.frontends {
		if other.Name == poolName {
			from = other
		}
	}
	return cmp.Or(from.permitInScript(user, cmd), f.permitFromOutside(from, cmd))
}

// permitFromOutside keeps the script of another pool's client in the one database that this pool may have.
func (f *coordinatorHost) permitFromOutside(from *frontend, cmd *call.Call) error {
	if from != (*frontend)(f) && f.HasOneDatabase() && reachesOtherDatabases(cmd) {
		return errOneDatabase(f.pool)
	}
	return nil
}

func (f *coordinatorHost) Publisher(cmd *call.Call) *pool.Shard {
	through, _ := pubsub.Route(f.pool, cmd) // Only a cluster refuses, and it makes no claims.
	return through
}

func (f *coordinatorHost) Receivers(cmd *call.Call) int { return f.audience.Receivers(cmd) }

func (f *coordinatorHost) ClientLabel(from *pool.Pool, id int64) string {
	if c := f.worker.frontends[from.Index].clients[id]; c != nil {
		return c.describe()
	}
	return "gone"
}
