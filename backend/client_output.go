package backend

import (
	"slices"

	"keyway/backend/internal/settings"
	"keyway/internal/eventloop"
	"keyway/internal/redis/reply"
)

// maxUnauthenticatedOutputBytes bounds the unread replies of a client that lacks the password.
const maxUnauthenticatedOutputBytes = 1 << 20

// replyMode is what CLIENT REPLY has asked for.
type replyMode uint8

const (
	replyOn replyMode = iota
	replyOff
	replySkipNext
	replySkipThis
)

// beginReply lends the connection's output to c.Reply, and makes c the client
// on whose behalf keys are used.
func (c *client) beginReply() reply.Mark {
	s := c.server
	s.current, s.keyspace.NoTouch = c, c.noTouch
	s.keyspace.NowMillis = s.clock.Unix().Milliseconds()
	c.Reply.Bytes, c.replying = c.conn.Output(), true
	c.Reply.MaxBytes = c.outputLimit().HardBytes
	if room := s.clientMemory.maxReplyBytes(); room > 0 && !c.noEvict && (c.Reply.MaxBytes == 0 || room < c.Reply.MaxBytes) {
		c.Reply.MaxBytes = room
	}
	if c.Reply.MaxBytes > 0 {
		c.Reply.MaxBytes += int64(len(c.Reply.Bytes))
	}
	return c.Reply.Mark()
}

func (c *client) endReply(start reply.Mark) {
	switch c.replyMode {
	case replyOn:
	case replyOff:
		c.Reply.Rewind(start)
	case replySkipNext:
		c.replyMode = replySkipThis
	case replySkipThis:
		c.Reply.Rewind(start)
		c.replyMode = replyOn
	}
	if c.Reply.Overflowed() {
		isOwnLimit := c.Reply.MaxBytes-int64(start) == c.outputLimit().HardBytes
		c.Reply.Bytes = slices.Clone(c.Reply.Bytes[:start]) // This lets go of the large buffer.
		if isOwnLimit {
			c.server.stats.outputLimitCloses++
			defer c.drop("client-output-buffer-limit")
		} else {
			c.Fail(errReplyTooLarge)
		}
	}
	if c.usage.waitBytes > 0 && c.wait == nil {
		c.usage.waitBytes = 0
		c.countSession()
	}
	if c.deferredPushes != nil {
		c.Reply.Bytes, c.deferredPushes = append(c.Reply.Bytes, c.deferredPushes...), nil
	}
	c.conn.SetOutput(c.Reply.Bytes)
	c.Reply.Bytes, c.replying, c.server.current = nil, false, nil
	c.flush()
	if c.closing {
		c.conn.CloseAfterFlush()
	}
}

// push sends a message that is not the reply to a command.
func (c *client) push(write func(*reply.Writer)) {
	w := reply.Writer{Protocol: c.Reply.Protocol}
	switch {
	case c.conn.Closed():
	case c.replying:
		w.Bytes = c.deferredPushes
		write(&w)
		c.deferredPushes = w.Bytes
	default:
		w.Bytes = c.conn.Output()
		write(&w)
		c.conn.SetOutput(w.Bytes)
		c.flush()
	}
}

// pushShared is push for a message that others get too.
func (c *client) pushShared(message *eventloop.Shared) {
	switch {
	case c.conn.Closed():
	case c.replying:
		c.deferredPushes = append(c.deferredPushes, message.Bytes()...)
	default:
		c.conn.WriteShared(message)
		c.flush()
	}
}

// flush has the output sent, unless the client has let too much of it pile up.
func (c *client) flush() {
	c.conn.Flush()
	if c.neverAuthenticated && c.needsPassword() && c.conn.Unsent() > maxUnauthenticatedOutputBytes && !c.conn.Closed() {
		c.server.stats.outputLimitCloses++
		c.drop("requirepass")
	}
	limit := c.outputLimit()
	if limit.HardBytes == 0 && limit.SoftBytes == 0 || c.conn.Closed() {
		return
	}
	if limit.IsPassed(int64(c.conn.Unsent()), &c.overSoftLimitAt, c.server.clock.Elapsed) {
		c.server.stats.outputLimitCloses++
		c.drop("client-output-buffer-limit")
	}
}

func (c *client) outputLimit() *settings.OutputLimit {
	if c.subscriptions.total > 0 {
		return &c.Settings.OutputLimits.PubSub
	}
	return &c.Settings.OutputLimits.Normal
}
