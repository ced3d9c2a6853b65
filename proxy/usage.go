package proxy

import (
	"keyway/internal/eventloop"
	"keyway/internal/redis/info"
	"keyway/proxy/internal/introspect"
	"keyway/proxy/internal/task"
)

// rates are one loop's part of INFO's instantaneous figures.
type rates struct {
	commands, inputBytes, outputBytes info.Rate
	timer                             *eventloop.Timer
}

func (f *frontend) startSampling() {
	f.rates.timer = f.worker.loop.NewTimer(f.sampleRates)
	f.rates.timer.Reset(introspect.SamplePeriod)
}

func (f *frontend) sampleRates() {
	commands, inputBytes, outputBytes := uint64(0), uint64(0), f.pool.Stats.PushedBytes
	for id := range f.commands {
		traffic := &f.commands[id]
		commands += traffic.Requests - traffic.Rejected
		inputBytes, outputBytes = inputBytes+traffic.RequestBytes, outputBytes+traffic.ReplyBytes
	}
	now := f.worker.loop.Elapsed()
	f.rates.commands.Sample(int64(commands), now)
	f.rates.inputBytes.Sample(int64(inputBytes), now)
	f.rates.outputBytes.Sample(int64(outputBytes), now)
	if !f.Removed.Load() {
		f.rates.timer.Reset(introspect.SamplePeriod)
	}
}

// collect adds up what every loop knows of the pool's clients.
func (f *frontend) collect(t *task.Task) (total PoolStats, usage introspect.Usage) {
	total.Commands = map[string]Traffic{}
	places, prefixes := map[string]int{}, map[string]bool{}
	f.visitSides(t, func(side *frontend) {
		side.addStats(&total, places)
		usage.Errors.Add(&side.errors)
		usage.CommandsPerSecond += side.rates.commands.PerSecond
		usage.InputBytesPerSecond += side.rates.inputBytes.PerSecond
		usage.OutputBytesPerSecond += side.rates.outputBytes.PerSecond
		usage.Blocked.Commands += len(side.paused)
		for _, c := range side.clients {
			addClient(&usage, c, prefixes)
		}
	})
	usage.TrackedPrefixes, usage.CachedScripts = len(prefixes), f.scripts.Len()
	return total, usage
}

func (f *frontend) forgetErrors(t *task.Task) {
	f.visitSides(t, func(side *frontend) { side.errors = info.Errors{} })
}

func addClient(usage *introspect.Usage, c *client, prefixes map[string]bool) {
	usage.MostInputBytes = max(usage.MostInputBytes, c.conn.Unconsumed())
	usage.MostOutputBytes = max(usage.MostOutputBytes, c.outputBytes())
	usage.ClientBytes += c.heldBytes()
	if c.showsBlocked() {
		usage.Blocked.Add(c.task)
	}
	if c.tracker != nil {
		usage.Tracking++
		for _, prefix := range c.tracker.Options.Prefixes {
			prefixes[prefix] = true
		}
	}
}

// outputBytes is the size of the replies that wait for the client to read them, or for earlier ones.
func (c *client) outputBytes() int { return c.conn.Unsent() + c.parkedBytes }

// heldBytes is the memory that is kept for the client. Its account lags behind small buffers.
func (c *client) heldBytes() int {
	return max(c.Memory().Held(), c.conn.Unconsumed()+c.outputBytes()+c.sessionBytes)
}
