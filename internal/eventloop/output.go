package eventloop

import (
	"errors"
	"os"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

// Write appends to the output. Nothing is sent before [Conn.Flush].
func (c *Conn) Write(data []byte) {
	if len(data) > cap(c.output.tail)-len(c.output.tail) {
		data = c.makeRoom(data)
	}
	c.output.tail = append(c.output.tail, data...)
}

// Pass is Write for data that need not wait for Flush. If it is large, the kernel
// takes what it can at once, which saves copying that.
func (c *Conn) Pass(data []byte) {
	if len(data) >= chunkBytes {
		data = c.sendAtOnce(data)
	}
	c.Write(data)
}

// sendAtOnce leaves errors for the flush to meet again.
func (c *Conn) sendAtOnce(data []byte) (rest []byte) {
	if c.session != nil || c.blocked || c.isClosed {
		return data
	}
	c.queueFlush()
	if c.output.size() > 0 {
		if _, _ = c.output.writeTo(c.fd, &c.loop.buffers); c.output.size() > 0 {
			return data
		}
	}
	n, _ := send(c.fd, data)
	n = max(n, 0)
	c.output.written += int64(n)
	return data[n:]
}

// makeRoom lets a small tail grow, so that buffers settle at the size of a
// round's output and one plain send writes it. More than that is spread over
// chunks, and what is left for the last is returned.
func (c *Conn) makeRoom(data []byte) (rest []byte) {
	b := &c.output
	if len(b.tail)+len(data) <= chunkBytes {
		if len(b.tail) == 0 {
			b.startChunk(&c.loop.buffers, len(data))
		} else {
			b.growTail(&c.loop.buffers, len(data))
		}
		return data
	}
	if !c.recountWith(cap(c.input.bytes), len(data)) {
		return nil
	}
	for room := cap(b.tail) - len(b.tail); len(data) > room; room = cap(b.tail) {
		b.tail, data = append(b.tail, data[:room]...), data[room:]
		b.startChunk(&c.loop.buffers, min(len(data), chunkBytes))
	}
	return data
}

// Output returns the end of the output, to be appended to and handed back to
// [Conn.SetOutput] before any other use of the connection's output. The bytes
// already in it must be left alone.
func (c *Conn) Output() []byte {
	if c.output.tail == nil || len(c.output.tail) >= chunkBytes {
		c.output.startChunk(&c.loop.buffers, 0)
	}
	return c.output.tail
}

// SetOutput takes back what [Conn.Output] returned, extended.
func (c *Conn) SetOutput(output []byte) { c.output.tail = output }

// Unsent is the number of output bytes that the kernel has not taken yet. Under
// TLS, a batch of records counts until the kernel has taken all of it.
func (c *Conn) Unsent() int { return c.output.size() }

// Sent is the number of output bytes that the kernel has taken. The peer cannot
// have seen any beyond it. It stays valid after the connection has closed.
// Under TLS, a batch of records counts once the kernel has taken any of it.
func (c *Conn) Sent() int64 {
	if c.session != nil {
		return max(c.output.written, c.session.exposed)
	}
	return c.output.written
}

// Flush has the output written at the end of the round.
func (c *Conn) Flush() {
	if !c.blocked {
		c.queueFlush()
	}
	if c.blocked || c.output.size() > chunkBytes {
		c.recount()
	}
}

// NotifyDrain is Flush with the promise of an OnDrain once all is written.
func (c *Conn) NotifyDrain() {
	c.wantsDrain = true
	c.Flush()
}

func (c *Conn) queueFlush() {
	if !c.queuedFlush {
		c.queuedFlush = true
		c.loop.unflushed = append(c.loop.unflushed, c)
		c.loop.wakeup.signal()
	}
}

func (c *Conn) flush() {
	for !c.isClosed && (c.output.size() > 0 || c.owesGoodbye()) {
		var tookAll bool
		var err error
		switch {
		case c.session != nil:
			tookAll, err = c.session.send(&c.output, &c.loop.buffers)
		case c.sendErr != nil: // The kernel tells of a reset only once.
			err, c.sendErr = c.sendErr, nil
		default:
			tookAll, err = c.output.writeTo(c.fd, &c.loop.buffers)
		}
		switch {
		case tookAll, errors.Is(err, unix.EINTR):
		case err == nil, errors.Is(err, unix.EAGAIN):
			c.wantsDrain = true
			c.setBlocked(true)
			c.noteProgress()
			c.recount()
			return
		case c.outlivesPeer:
			c.output.advance(&c.loop.buffers, c.output.size())
			c.broken, c.hungUp, c.readable = true, true, true
			c.queueReady()
		default:
			c.failWrite(os.NewSyscallError("write", err))
		}
	}
	if c.isClosed {
		c.output.release(&c.loop.buffers)
		return
	}
	if c.blocked {
		c.setBlocked(false)
		c.noteProgress()
	}
	if c.charge.own > 0 {
		c.recount()
	}
	switch {
	case c.closing:
		c.Close()
	case c.endsOutput:
		_ = unix.Shutdown(c.fd, unix.SHUT_WR) // If the peer is gone, reading says so.
	case c.wantsDrain:
		c.wantsDrain = false
		c.handler.OnDrain()
	}
}

func (c *Conn) owesGoodbye() bool {
	return c.session != nil && (c.closing || c.endsOutput) && c.session.owesGoodbye()
}

// failWrite first delivers what the peer said before it went: often the reason.
func (c *Conn) failWrite(cause error) {
	c.readable = true
	c.serve()
	c.fail(cause)
}

func (c *Conn) setBlocked(blocked bool) {
	if c.blocked == blocked {
		return
	}
	c.blocked = blocked
	modify := c.loop.poller.ModRead
	if blocked {
		modify = c.loop.poller.ModReadWrite
	}
	if err := modify(&netpoll.PollAttachment{FD: c.fd}, true); err != nil {
		c.fail(err)
	}
}
