package peers

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"sync"

	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/pubsub"
)

const (
	readBufferBytes = 16 << 10
	// maxKeptBytes of a write buffer outlast a burst.
	maxKeptBytes = 64 << 10
)

// conn is one connection to a peer. What is sent while a write is under way leaves with the next, so no sender waits.
type conn struct {
	socket net.Conn
	// due wakes the writer, and ended is closed when nothing more can be read.
	due, ended chan struct{}

	mutex   sync.Mutex
	pending []byte
	// sent says that something has been sent since the last tick, and ending that nothing more may be.
	sent, ending bool
}

func newConn(socket net.Conn) *conn {
	c := &conn{socket: socket, due: make(chan struct{}, 1), ended: make(chan struct{})}
	go c.write()
	return c
}

func (c *conn) change(edit func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !c.ending {
		edit()
		signal(c.due)
	}
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// send gives up on a peer that does not read. The next connection's Sync makes up for what is lost.
func (c *conn) send(m claim.Message) {
	c.change(func() {
		if c.pending, c.sent = appendMessage(c.pending, m), true; len(c.pending) > maxFrameBytes {
			c.abort()
		}
	})
}

func (c *conn) report(counts []pubsub.Count) {
	c.change(func() { c.pending = appendReport(c.pending, counts) })
}

func (c *conn) confirm() {
	c.change(func() { c.pending = appendBare(c.pending, confirm) })
}

// beat sends a heartbeat, unless something else has served as one.
func (c *conn) beat() {
	c.change(func() {
		if !c.sent {
			c.pending = appendBare(c.pending, heartbeat)
		}
		c.sent = false
	})
}

func (c *conn) sayGoodbye() {
	c.change(func() { c.pending, c.ending = appendBare(c.pending, goodbye), true })
}

// close does not wait, as closing a connection under TLS may.
func (c *conn) close() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.abort()
	signal(c.due)
}

func (c *conn) abort() {
	c.pending, c.ending = nil, true
	go c.socket.Close()
}

func (c *conn) write() {
	var batch []byte
	for ending := false; !ending; {
		<-c.due
		c.mutex.Lock()
		batch, c.pending, ending = c.pending, batch[:0], c.ending
		c.mutex.Unlock()
		if len(batch) == 0 {
			continue
		}
		if _, err := c.socket.Write(batch); err != nil {
			c.close()
			return
		}
		if cap(batch) > maxKeptBytes {
			batch = nil
		}
	}
}

// read passes on the frames that have arrived together, until the connection ends.
func (c *conn) read(sender, receiver string, take func([]frame)) error {
	defer close(c.ended)
	in := bufio.NewReaderSize(c.socket, readBufferBytes)
	var frames []frame
	for {
		data, err := nextFrame(in)
		if err != nil {
			return err
		}
		f, err := decode(data, sender, receiver)
		if err != nil {
			return err
		}
		if frames = append(frames, f); !hasFrame(in) {
			take(frames)
			clear(frames)
			frames = frames[:0]
		}
	}
}

func hasFrame(in *bufio.Reader) bool {
	buffered, _ := in.Peek(in.Buffered())
	return len(buffered) >= headerBytes && len(buffered)-headerBytes >= int(binary.BigEndian.Uint32(buffered))
}

// nextFrame returns what follows a frame's length, which is valid until the next read.
func nextFrame(in *bufio.Reader) ([]byte, error) {
	header, err := in.Peek(headerBytes)
	if err != nil {
		return nil, err
	}
	size := int(binary.BigEndian.Uint32(header))
	_, _ = in.Discard(headerBytes) // They are buffered.
	switch {
	case size > maxFrameBytes:
		return nil, errMalformed
	case size > in.Size():
		var long bytes.Buffer // It grows only as the bytes come.
		_, err = io.CopyN(&long, in, int64(size))
		return long.Bytes(), err
	}
	data, err := in.Peek(size)
	_, _ = in.Discard(len(data))
	return data, err
}
