package proxy

import (
	"slices"

	"keyway/internal/command"
	"keyway/internal/tracking"
)

// trackingOptions is nil unless the client has turned tracking on.
func (c *client) trackingOptions() *tracking.Options {
	if c.tracker == nil {
		return nil
	}
	return &c.tracker.options
}

func (t *task) setTracking(cmd call) []byte {
	target := t.client
	options, err := tracking.Parse(cmd.args[3:], func(id int64) bool {
		target = t.findClient(id, func(*client) {})
		return target != nil
	})
	switch {
	case err != nil:
		return errorReply(err.Error())
	case command.Is(cmd.args[2], "off"):
		t.stopTracking()
		return replyOK
	case !command.Is(cmd.args[2], "on"):
		return errorReply(command.ErrSyntax)
	}
	if err := options.Check(t.trackingOptions(), maxTrackedPrefixes); err != nil {
		return errorReply(err.Error())
	}
	if options.Broadcast && options.Prefixes == nil {
		options.Prefixes = []string{""}
	}
	if present := t.tracker; present != nil {
		options.Prefixes = slices.Concat(present.options.Prefixes, options.Prefixes)
		changed := !slices.Equal(present.options.Command(), options.Command())
		if present.options, present.target = options, target; changed {
			present.startOver()
		}
		return replyOK
	}
	return t.startTracking(options, target)
}

// startTracking fails only if no shard can track.
func (t *task) startTracking(options tracking.Options, target *client) []byte {
	t.tracker = &tracker{client: t.client, options: options, target: target, links: map[*shard]*link{}}
	t.tracker.relisten = t.pool.worker.loop.NewTimer(t.tracker.listenEverywhere)
	t.pool.trackers++
	if t.watch != nil {
		t.watch.connection = noConnection // Its link would not track the transaction's reads.
	}
	replies := t.broadcast("PING")
	if slices.ContainsFunc(replies, succeeded) {
		return replyOK
	}
	t.stopTracking()
	return replies[0].Raw
}

func (c *client) setCaching(cmd call) []byte {
	if err := c.trackingOptions().CheckCaching(cmd.args[2]); err != nil {
		return errorReply(err.Error())
	}
	c.modes |= modeCaching
	return replyOK
}

func (c *client) trackingInfo(call) []byte {
	return c.trackingOptions().AppendInfo(nil, c.lane.protocol, c.modes&modeCaching != 0)
}
