package proxy

import (
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
)

// gatherChange takes a command that subscribes or unsubscribes, for the end of the input.
// Unlike any other, it does not wait for the confirmations of those before it.
func gatherChange(c *client, cmd *call.Call) verdict {
	if c.modes&modeChanging == 0 && c.head != nil {
		return c.wait(waitBarrier)
	}
	if c.subscriber == nil {
		c.subscriber = c.front.hub.NewSubscriber(c)
	}
	if !c.subscriber.HasRoomFor(cmd) {
		return c.wait(waitBarrier)
	}
	c.modes |= modeChanging
	r := c.accept(cmd)
	c.gathered = true
	c.subscriber.Gather(cmd, func(reply outcome.Reply) {
		if !c.subscriber.Changing() {
			c.modes &^= modeChanging
			c.afterTask()
		}
		r.muted = r.muted && reply.IsError() // Confirmations are pushes, which CLIENT REPLY does not silence.
		r.complete(reply)
	})
	return taken
}
