package proxy

import (
	"slices"
	"time"

	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pause"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// pauseClients answers once the writes that were under way have ended, since on Redis none follows the reply.
func pauseClients(c *client, t *task.Task, cmd *call.Call) outcome.Reply {
	f, clock := c.front, c.pool.Process.Clock
	period, err := pause.Parse(cmd, clock())
	if err != nil {
		return outcome.Error(err)
	}
	f.pause.Begin(period, clock())
	began := make([]time.Duration, len(f.sides)) // Each loop has a clock of its own.
	for f.pause.At(clock()) != nil {
		ended := true
		f.visitSides(t, func(side *frontend) {
			since := &began[slices.Index(f.sides, side)]
			if *since == 0 {
				*since = side.worker.loop.Elapsed()
			}
			ended = ended && side.writesHaveEnded(*since)
		})
		if ended || !t.Sleep(drainPollInterval) {
			break
		}
	}
	return outcome.OK
}

// writesHaveEnded is for those that began by some time. It leaves out blocked commands, which wait for another write.
func (f *frontend) writesHaveEnded(since time.Duration) bool {
	for t, c := range f.worker.tasks {
		waits := t.Blocked != nil && (t.Blocked.Parked || t.Blocked.Resting)
		if c.front == f && !waits && pause.MayReplicate(t.Cmd) && !pauses(t.Cmd) {
			return false
		}
	}
	for _, other := range f.worker.frontends {
		busy := func(s *pool.Shard) bool { return !s.Drained(since) }
		if (other == f || f.routesAway) && (slices.ContainsFunc(other.pool.Shards, busy) || !other.coordinator.Drained(since)) {
			return false
		}
	}
	return f.worker.combiner.Drained(since)
}

// pauses reports whether a transaction has CLIENT PAUSE in it, which must not wait for itself.
func pauses(cmd *call.Call) bool {
	return slices.ContainsFunc(cmd.Queued, func(each *call.Call) bool { return each.Spec.Name == "client|pause" })
}

func unpauseClients(c *client, t *task.Task, _ *call.Call) outcome.Reply {
	c.front.pause.End()
	c.front.visitSides(t, (*frontend).resumePaused)
	return outcome.OK
}

// keepPaused reports whether the pause keeps a command back. If the proxy stops first, it is never run.
func keepPaused(c *client, cmd *call.Call) bool {
	f, now := c.front, c.pool.Process.Clock()
	switch period := f.pause.At(now); {
	case period == nil || !period.Holds(cmd):
		return false
	case f.ending():
		c.quit()
	default:
		f.pauseTimer.Reset(period.Until - now)
		c.waitIn(f.paused)
	}
	return true
}

// resumePaused drops the commands of a client that has given up, as Redis does. It may have sent them again.
func (f *frontend) resumePaused() {
	for waiter := range f.paused {
		if c := waiter.(*client); c.conn.InputEnded() {
			c.quit()
		}
	}
	f.pauseTimer.Stop()
	f.paused.ResumeAll()
}
