package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"keyway/internal/base/parallel"
	"keyway/internal/control/conns"
	"keyway/internal/control/move"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

const (
	// DefaultCutoverLimit gives the proxies half a second to confirm, and the copy the rest.
	DefaultCutoverLimit = time.Second
	// MaxCutoverLimit is well short of the time after which a held command is refused.
	MaxCutoverLimit = 5 * time.Second
	retryPause      = time.Second
)

// cutover performs the actions that bring a fleet to a standstill on some shards.
type cutover struct {
	*Task
	fenced []string
	limit  time.Duration
	// keepsData is set if the shards will still have all that they have now, the records of transactions too.
	keepsData bool
	// inspect, if set, may refuse to go on in view of a shard's connections.
	inspect func(shard string, connections []resp.ListedClient) error
}

// perform is for Await, Settle, Raise and CutOff, and for Finish and Flush by calling finish.
func (c cutover) perform(ctx context.Context, action move.Action, finish func(context.Context) error) error {
	tooSlow := fmt.Errorf("it did not finish within %v", c.limit)
	ctx, cancel := context.WithDeadlineCause(ctx, c.heldSince.Add(c.limit), tooSlow)
	defer cancel()
	switch action {
	case move.Await:
		return c.await(ctx)
	case move.Settle:
		return c.settle(ctx)
	case move.Raise:
		return c.raise(ctx, c.fenced)
	case move.CutOff:
		return c.cutOff(ctx)
	}
	err := finish(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (c cutover) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.limit/2)
	defer cancel()
	view, err := c.pool.state.Await(ctx, func(view state.View) bool { return len(c.unconfirmed(view)) == 0 })
	if err != nil {
		return fmt.Errorf("the hold was not confirmed within %v by %s", c.limit/2, strings.Join(c.unconfirmed(view), ", "))
	}
	if err := c.pool.claimant.AwaitHold(ctx, c.fence, c.fenced); err != nil {
		return fmt.Errorf("the hold was not confirmed within %v: %w", c.limit/2, err)
	}
	return nil
}

func (c cutover) settle(ctx context.Context) error {
	if c.keepsData {
		return nil
	}
	return c.pool.claimant.AwaitHold(ctx, c.fence, c.fenced)
}

func (c cutover) unconfirmed(view state.View) (proxies []string) {
	for _, member := range view.Members {
		if member.Confirmed < c.fence {
			proxies = append(proxies, cmp.Or(member.Admin, member.ID))
		}
	}
	return proxies
}

func (t *Task) raise(ctx context.Context, shards []string) error {
	return t.links.Each(ctx, shards, func(_ string, client *resp.Client) error {
		return t.excuseFull(fence.Raise(client, t.pool.Name(), t.fence))
	})
}

// excuseFull lets a proxy that works alone, and so has nobody to shut out, do without the
// fence on a full shard. That is the very one to move keys from.
func (t *Task) excuseFull(err error) error {
	if errors.Is(err, fence.ErrFull) && !t.pool.plane.Shared() {
		return nil
	}
	return err
}

// spreadFence gives the task's fence to the shards that take no part in its work, only
// so that a new link there need not ask etcd for it.
func (t *Task) spreadFence(ctx context.Context, except ...string) {
	ctx, cancel := context.WithTimeout(ctx, conns.ShortTimeout)
	defer cancel()
	_ = t.raise(ctx, slices.DeleteFunc(t.pool.Placement().Shards(), func(shard string) bool { return slices.Contains(except, shard) }))
}

func (c cutover) cutOff(ctx context.Context) error {
	members := c.pool.Members()
	late := func(link resp.ListedClient) bool {
		proxy, isProxy := fence.ProxyOf(link.Name)
		return isProxy && strings.HasPrefix(proxy, c.pool.plane.fleet) &&
			!slices.ContainsFunc(members, func(member state.Member) bool { return member.ID == proxy && member.Confirmed >= c.fence })
	}
	return c.links.Each(ctx, c.fenced, func(shard string, client *resp.Client) error {
		connections, err := conns.List(client)
		if err == nil && c.inspect != nil {
			err = c.inspect(shard, connections)
		}
		if err != nil {
			return err
		}
		killed, err := conns.Kill(client, connections, late)
		if killed > 0 {
			c.pool.count(func(counters *Counters) { counters.LinksCutOff += killed })
			c.logger.Warn("closed the links of proxies that have not confirmed the hold", "shard", shard, "links", killed)
		}
		return err
	})
}

// warm opens the connections that the hold will need.
func (c cutover) warm(ctx context.Context) error { return c.warmLinks(ctx, c.fenced) }

func (t *Task) warmLinks(ctx context.Context, shards []string) error {
	ping := func(_ string, client *resp.Client) error {
		_, err := client.Do("PING")
		return err
	}
	if t.links.Each(ctx, shards, ping) == nil {
		return nil
	}
	return t.links.Each(ctx, shards, ping) // A shard may have closed one that was idle.
}

// Hold calls during while no proxy has a command on any key under way. It returns nil
// only if that was so throughout. An attempt that outlasts limit, or the default
// for 0, is given up and repeated, so during may be called more than once.
func (t *Task) Hold(ctx context.Context, limit time.Duration, during func(context.Context) error) error {
	c := cutover{Task: t, fenced: t.pool.Placement().Shards(), limit: cmp.Or(limit, DefaultCutoverLimit)}
	return c.hold(ctx, func(context.Context) (bool, error) { return false, nil }, during)
}

// hold is [Task.Hold], which calls prepare before each attempt. That may find that nothing is left to do.
func (c cutover) hold(ctx context.Context, prepare func(context.Context) (done bool, err error), during func(context.Context) error) error {
	t := c.Task
	s, action := move.Resume(state.Copying)
	for {
		var event move.Event
		switch {
		case ctx.Err() != nil: // The job's end releases the hold.
			return context.Cause(ctx)
		case action == move.Stop:
			return move.ErrDeposed
		case action == move.Undo:
			t.retryStore(ctx, move.Release, "")
			return errors.New(s.Problem)
		case action == move.Commit: // With nothing to commit, a release in this term shows that the hold stood.
			if event = t.store(ctx, move.Release, ""); event.Result == move.Stored {
				return nil
			}
		case action.ChangesRecord():
			event = t.store(ctx, action, "")
		case action == move.Pause:
			parallel.Sleep(ctx, retryPause)
		case action == move.Copy, action == move.Secure, action == move.Flush: // There is no copy.
		case action == move.CatchUp:
			done, err := prepare(ctx)
			if done {
				return nil
			} else if err == nil {
				err = c.warm(ctx)
			}
			event = eventOf(err, move.Refused)
		default:
			event = eventOf(c.perform(ctx, action, during), move.Failed)
		}
		s, action = t.step(ctx, s, event)
	}
}

func eventOf(err error, failure move.Result) move.Event {
	if err != nil {
		return move.Event{Result: failure, Problem: err.Error()}
	}
	return move.Event{Result: move.Done}
}

// step is [move.Step], with a log of what goes wrong.
func (t *Task) step(ctx context.Context, s move.State, event move.Event) (move.State, move.Action) {
	next, action := move.Step(s, event)
	switch {
	case event.Result != move.Failed && event.Result != move.CopyLost:
	case action == s.Doing:
		parallel.Sleep(ctx, storeRetryDelay)
	case action == move.Release:
		t.pool.count(func(c *Counters) { c.CutoversAbandoned++ })
		t.logger.Warn("giving up this hold; the clients go on", "attempt", s.Cutovers, "error", event.Problem)
	default:
		t.logger.Warn("a step of the job has failed", "phase", s.Phase.String(), "error", event.Problem)
	}
	if next.Phase != s.Phase && action != move.Stop {
		t.logger.Info("the job has a new phase", "phase", next.Phase.String())
	}
	return next, action
}
