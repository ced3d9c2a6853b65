package proxy

import (
	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

// connection is the handler of one of a link's connections. Events of one that
// the link has given up are ignored.
type connection struct {
	link   *link
	conn   *eventloop.Conn
	framer resp.ReplyFramer
}

func (c *connection) current() bool { return c.link.conn == c.conn || c.link.inbox == c.conn }

func (c *connection) OnInput(input []byte) (consumed int) {
	l := c.link
	if l.head != nil && l.blockFor == 0 && l.learned.answered {
		l.loop.NoteQueueing(max(l.loop.Elapsed()-l.head.started-l.learned.fastest, 0))
	}
	for consumed < len(input) && c.current() {
		size, err := c.framer.Frame(input[consumed:])
		if err != nil {
			l.breakDown(err)
		}
		if size == 0 {
			c.conn.Expect(c.framer.Awaited())
			break
		}
		l.onReply(input[consumed : consumed+size])
		consumed += size
	}
	if c.current() && l.head != nil && l.conn.Unsent() > 0 {
		l.flush()
	}
	if l.leaving && l.head == nil && c.current() {
		l.fail(errPrimaryChanged)
	}
	if len(l.kept) > 0 {
		l.trimJournal()
	}
	l.releaseStalled()
	return consumed
}

func (c *connection) OnDrain() { c.link.releaseStalled() }

func (c *connection) OnEOF() {
	if c.current() {
		c.link.breakDown(errShardClosed)
	}
}

func (c *connection) OnClose(cause error) {
	switch {
	case !c.current():
	case cause == nil:
		c.link.fail(errStopping)
	default:
		c.link.breakDown(cause)
	}
}
