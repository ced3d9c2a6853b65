package backend

import (
	"math"
	"slices"
	"strings"

	"keyway/internal/command"
	"keyway/internal/tracking"
)

func trackingCommands() handlers {
	return handlers{
		"client|tracking":     clientTracking,
		"client|caching":      clientCaching,
		"client|getredir":     clientGetRedir,
		"client|trackinginfo": clientTrackingInfo,
	}
}

// trackingOptions is the state of a client that has turned tracking on.
type trackingOptions struct {
	tracking.Options
	// excepted is set by CLIENT CACHING for the next command or transaction.
	excepted bool
}

// inForce is nil for a client that does not track.
func (o *trackingOptions) inForce() *tracking.Options {
	if o == nil {
		return nil
	}
	return &o.Options
}

func (o *trackingOptions) wantsReads() bool {
	return !o.Broadcast && (!o.OptIn || o.excepted) && (!o.OptOut || !o.excepted)
}

func (o *trackingOptions) afterCommand(c *client, spec *command.Spec) {
	if c.transaction.state == noTransaction && !strings.HasPrefix(spec.Name, "client|") {
		o.excepted = false
	}
}

func clientTracking(c *client, args [][]byte) error {
	wanted, err := tracking.Parse(args[3:], func(id int64) bool { return c.server.clients[id] != nil })
	switch {
	case err != nil:
		return err
	case command.Is(args[2], "off"):
		c.stopTracking()
	case !command.Is(args[2], "on"):
		return command.ErrSyntax
	default:
		if err := wanted.Check(c.tracking.inForce(), math.MaxInt); err != nil {
			return err
		}
		c.startTracking(&trackingOptions{Options: wanted})
	}
	c.Reply.OK()
	return nil
}

func (c *client) startTracking(wanted *trackingOptions) {
	t := &c.server.tracking
	if wanted.Broadcast && len(wanted.Prefixes) == 0 {
		wanted.Prefixes = []string{""}
	}
	for _, prefix := range wanted.Prefixes {
		if t.broadcasts[prefix] == nil {
			t.broadcasts[prefix] = &broadcast{clientSet{}, map[string]*client{}}
		}
		t.broadcasts[prefix].listeners[c] = struct{}{}
	}
	if c.tracking == nil {
		t.clients++
	} else {
		wanted.Prefixes = append(wanted.Prefixes, c.tracking.Prefixes...)
		wanted.excepted = c.tracking.excepted
	}
	slices.Sort(wanted.Prefixes)
	wanted.Prefixes = slices.Compact(wanted.Prefixes)
	c.tracking = wanted
}

func (c *client) stopTracking() {
	if c.tracking == nil {
		return
	}
	t := &c.server.tracking
	for _, prefix := range c.tracking.Prefixes {
		listeners := t.broadcasts[prefix].listeners
		delete(listeners, c)
		if len(listeners) == 0 {
			delete(t.broadcasts, prefix)
		}
	}
	c.tracking = nil
	if t.clients--; t.clients == 0 {
		t.readers = map[string][]int64{}
	}
}

func clientCaching(c *client, args [][]byte) error {
	if err := c.tracking.inForce().CheckCaching(args[2]); err != nil {
		return err
	}
	c.tracking.excepted = true
	c.Reply.OK()
	return nil
}

func clientGetRedir(c *client, _ [][]byte) error {
	c.Reply.Int64(c.tracking.inForce().RedirectID())
	return nil
}

func clientTrackingInfo(c *client, _ [][]byte) error {
	c.Reply.Bytes = c.tracking.inForce().AppendInfo(c.Reply.Bytes, c.Reply.Protocol, c.tracking != nil && c.tracking.excepted)
	return nil
}
