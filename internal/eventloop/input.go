package eventloop

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const largestReadBytes = 16 * readBytes

// inputBuffer holds what a handler has not consumed yet.
type inputBuffer struct {
	bytes []byte
	start int
	// expected is the least size of the message at start, if the handler has told.
	expected int
}

func (b *inputBuffer) unconsumed() []byte { return b.bytes[b.start:] }

// nextRead returns the most to read, and the least space to have for it. A read stops soon
// after the end of an expected message, so that little of the next one has to be moved.
func (b *inputBuffer) nextRead() (size, free int) {
	const (
		leastRoomBytes = readBytes / 4
		// A declared length is trusted with memory once this part of it has come.
		trustedPart = 32
	)
	held := len(b.unconsumed())
	size, free = max(readBytes, held), leastRoomBytes
	if missing := b.expected - held; missing > readBytes && b.expected <= trustedPart*held {
		size, free = missing+leastRoomBytes, missing+leastRoomBytes
	} else if missing > 0 && held > readBytes {
		size = min(size, missing+leastRoomBytes)
	}
	return min(size, largestReadBytes), free
}

// needed is the capacity that the next read takes. Making room frees at least
// as much as it copies, which keeps a large message linear.
func (b *inputBuffer) needed() int {
	held := len(b.unconsumed())
	if _, free := b.nextRead(); cap(b.bytes)-len(b.bytes) < free {
		return max(held+max(held, free), cap(b.bytes))
	}
	return cap(b.bytes)
}

// room returns space for one more read.
func (b *inputBuffer) room(pool *bufferPool) []byte {
	size, free := b.nextRead()
	if cap(b.bytes)-len(b.bytes) < free {
		b.makeRoom(pool)
	}
	return b.bytes[len(b.bytes):min(len(b.bytes)+size, cap(b.bytes))]
}

func (b *inputBuffer) makeRoom(pool *bufferPool) {
	if needed := b.needed(); needed == cap(b.bytes) {
		b.bytes, b.start = append(b.bytes[:0], b.unconsumed()...), 0
	} else {
		b.moveTo(pool, needed)
	}
}

func (b *inputBuffer) moveTo(pool *bufferPool, size int) {
	moved := append(pool.get(size), b.unconsumed()...)
	pool.put(b.bytes)
	b.bytes, b.start = moved, 0
}

func (b *inputBuffer) release(pool *bufferPool) {
	pool.put(b.bytes)
	*b = inputBuffer{}
}

// Pause stops reading and delivering input, so that the kernel's buffers fill
// and the peer slows down.
func (c *Conn) Pause() { c.paused = true }

// Resume undoes Pause, and has unconsumed input offered again.
func (c *Conn) Resume() {
	c.paused, c.redeliver = false, true
	c.queueReady()
}

// Unconsumed is the number of bytes kept for the handler. Inside OnInput, use
// the length of its argument instead.
func (c *Conn) Unconsumed() int { return len(c.input.unconsumed()) }

// Expect may be called by OnInput, with the least size of the message that it leaves
// unfinished. A large one is then read into its place, instead of being moved as it grows.
func (c *Conn) Expect(size int) { c.input.expected = size }

// InputEnded reports whether OnEOF has been called.
func (c *Conn) InputEnded() bool { return c.ended }

func (c *Conn) queueReady() {
	if !c.queuedReady && !c.isClosed {
		c.queuedReady = true
		c.loop.ready = append(c.loop.ready, c)
		c.loop.wakeup.signal()
	}
}

// serve reads once and offers the input to the handler.
func (c *Conn) serve() {
	if c.isClosed {
		return
	}
	c.loop.readClock()
	wasEnded := c.ended
	// A read at every Resume would outrun a handler that takes little between its pauses.
	if backlogged := c.redeliver && c.Unconsumed() >= readBytes; c.readAhead != nil || !backlogged && c.shouldRead() {
		c.read()
	}
	if c.redeliver && c.Unconsumed() > 0 {
		c.deliverHeld()
	}
	if c.ended && !wasEnded && !c.Closed() {
		c.handler.OnEOF()
	}
	if c.recount(); !c.blocked {
		c.noteProgress()
	}
	switch {
	case c.ended && c.broken && (!c.outlivesPeer || c.Unconsumed() == 0):
		c.fail(ErrHungUp)
	case c.shouldRead():
		c.queueReady()
	}
}

// shouldRead lets even a paused connection find the end of its stream. After a hang-up no
// more can arrive than the socket holds. TLS can end without one, in a record that only
// reading shows, so it looks a bounded way ahead.
func (c *Conn) shouldRead() bool {
	return c.readable && !c.ended && (!c.paused || c.hungUp || c.session != nil && c.Unconsumed() < readBytes)
}

func (c *Conn) read() {
	holding := c.Unconsumed() > 0
	room := c.loop.scratch
	if holding {
		if !c.recountWith(c.input.needed(), 0) {
			return
		}
		room = c.input.room(&c.loop.buffers)
	}
	var n int
	var more bool
	var err error
	if c.session != nil {
		n, more, err = c.session.receive(room, c.hungUp)
	} else {
		room, n, err = c.receive(room)
		// A short read has emptied the socket, which saves asking again. Only the end
		// of the stream can still be behind it.
		more = n == len(room) || c.hungUp
	}
	switch {
	case err == nil:
	case errors.Is(err, unix.EAGAIN):
		c.readable = false
		return
	case errors.Is(err, unix.EINTR):
		return
	case c.outlivesPeer && holding:
		c.ended, c.broken = true, true
		return
	default:
		c.fail(os.NewSyscallError("read", err))
		return
	}
	c.readable = more
	c.loop.work.Reads++
	switch {
	case n == 0:
		c.ended = true
	case holding:
		c.input.bytes = c.input.bytes[:len(c.input.bytes)+n]
		c.redeliver = true
	default:
		if rest := room[c.deliver(room[:n]):n]; len(rest) > 0 {
			c.input.bytes = append(c.loop.buffers.get(len(rest)), rest...)
		}
	}
}

// receive reads into room, unless the driver has read elsewhere. It does so only while no input is held.
func (c *Conn) receive(room []byte) (used []byte, n int, err error) {
	if ahead := c.readAhead; ahead != nil {
		c.readAhead = nil
		return ahead.bytes, ahead.n, ahead.err
	}
	n, err = receive(c.fd, room)
	return room, n, err
}

func (c *Conn) deliverHeld() {
	c.input.start += c.deliver(c.input.unconsumed())
	switch rest := c.Unconsumed(); {
	case rest == 0:
		c.input.release(&c.loop.buffers)
	case rest <= readBytes && c.input.start > largestReadBytes: // The command behind a large one may wait long.
		c.input.moveTo(&c.loop.buffers, rest)
	}
}

func (c *Conn) deliver(input []byte) (consumed int) {
	c.redeliver, c.input.expected = false, 0
	switch {
	case c.Closed():
		// Closing over unread bytes would reset the connection and could destroy
		// the last replies, so they are read and dropped.
		return len(input)
	case c.paused:
		return 0
	}
	return c.handler.OnInput(input)
}
