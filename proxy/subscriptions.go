package proxy

import (
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/pubsub"
)

// subscriptionChanges are consecutive commands that subscribe or unsubscribe, which one task carries out.
//
// Clients such as Celery never wait for their confirmations, since Redis is done with them at once. With a
// round trip for each, a SUBSCRIBE behind many others would miss the message that its client then asks for.
type subscriptionChanges struct {
	commands []*call.Call
	requests []*request
	// arguments counts those of all the commands.
	arguments int
}

// gatherChange takes a command for [client.changeSubscriptions], which runs when no more of them can be dispatched.
func gatherChange(c *client, cmd *call.Call) verdict {
	if c.changes == nil {
		if c.head != nil {
			return c.wait(waitBarrier)
		}
		c.changes, c.modes = new(subscriptionChanges), c.modes|modeGathering
	}
	changes := c.changes
	if changes.arguments > 0 && changes.arguments+len(cmd.Args) > pubsub.MaxBatch {
		return c.wait(waitBarrier)
	}
	changes.arguments += len(cmd.Args)
	changes.requests = append(changes.requests, c.accept(cmd))
	changes.commands = append(changes.commands, cmd.Clone())
	return taken
}

func (c *client) changeSubscriptions() {
	changes := c.changes
	c.changes, c.modes = nil, c.modes&^modeGathering
	t := c.newTask(changes.commands[0])
	t.Start(func() {
		replies := subscriberOf(c).Change(t, changes.commands)
		c.endTask(t)
		for i, r := range changes.requests {
			r.muted = r.muted && replies[i].IsError() // Confirmations are pushes, which CLIENT REPLY does not silence.
			r.complete(replies[i])
		}
	})
}

func subscriberOf(c *client) *pubsub.Subscriber {
	if c.subscriber == nil {
		c.subscriber = c.front.hub.NewSubscriber(c)
	}
	return c.subscriber
}
