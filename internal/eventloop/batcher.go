package eventloop

import "slices"

// batchSize is the most reads or writes in one system call. It bounds the memory for reads,
// at readBytes each, and how long the collector may wait for the call to return.
const batchSize = 16

// operation is a read or a write of a socket, and its result.
type operation struct {
	conn  *Conn
	fd    int
	sends bool
	bytes []byte

	n   int
	err error
}

type event struct {
	conn  *Conn
	ready readiness
}

// batcher is the io_uring driver. It makes the reads and writes that connections are about to
// make, several in one system call, and leaves each its result. None waits for the peer, so
// nothing is in flight while a handler runs: [Conn.Sent] is exact, a paused connection is
// not read, and a socket may be closed or exported at any time.
//
// It leaves out TLS, the rest of an unfinished message, which is read into its place, and
// output of several chunks. Next to their work, a system call costs nothing.
type batcher struct {
	ring *ring
	// held are events of distinct connections, of which so many have been delivered.
	held      []event
	delivered int

	reads, writes []operation
	buffers       []byte // readBytes for each of reads
}

func newBatcher(ring *ring) *batcher {
	return &batcher{
		ring: ring, held: make([]event, 0, batchSize), buffers: make([]byte, batchSize*readBytes),
		reads: make([]operation, 0, batchSize), writes: make([]operation, 0, batchSize),
	}
}

func (b *batcher) kind() Driver { return IOUring }
func (b *batcher) close()       { b.ring.close() }

func (b *batcher) dispatch(w watcher, ready readiness) {
	c, isConn := w.(*Conn)
	if !isConn || c.loop.answersAtOnce() {
		b.catchUp()
		w.onEvent(ready)
		return
	}
	if len(b.held) == batchSize || slices.ContainsFunc(b.held, func(e event) bool { return e.conn == c }) {
		b.catchUp()
	}
	b.held = append(b.held, event{c, ready})
	c.loop.wakeup.signal() // Its event will catch up.
}

// catchUp is entered again by a [NestedLoop], which then delivers the rest.
func (b *batcher) catchUp() {
	if len(b.held) == 0 {
		return
	}
	if b.delivered == 0 {
		b.readAhead()
	}
	for b.delivered < len(b.held) {
		e := b.held[b.delivered]
		b.delivered++
		e.conn.onEvent(e.ready)
		e.conn.readAhead = nil // It has taken that, unless it has been closed.
	}
	clear(b.held)
	clear(b.reads)
	b.held, b.reads, b.delivered = b.held[:0], b.reads[:0], 0
}

func (b *batcher) readAhead() {
	for _, e := range b.held {
		if c := e.conn; e.ready.readable && c.session == nil && !c.isClosed && !c.ended && !c.paused && c.Unconsumed() == 0 {
			room := b.buffers[len(b.reads)*readBytes:][:readBytes:readBytes]
			b.reads = append(b.reads, operation{conn: c, fd: c.fd, bytes: room})
		}
	}
	if len(b.reads) > 1 { // One alone is cheaper as a plain system call.
		for i := range b.ring.perform(b.reads) {
			b.reads[i].conn.readAhead = &b.reads[i]
		}
	}
}

func (b *batcher) sendAhead(conns []*Conn) {
	for _, c := range conns {
		if c.session == nil && !c.isClosed && !c.blocked && len(c.output.sealed) == 0 && c.output.size() > 0 {
			b.writes = append(b.writes, operation{conn: c, fd: c.fd, sends: true, bytes: c.output.from(0)})
		}
		if len(b.writes) == batchSize {
			b.send()
		}
	}
	b.send()
}

func (b *batcher) send() {
	if len(b.writes) > 1 {
		for _, write := range b.writes[:b.ring.perform(b.writes)] {
			c := write.conn
			c.output.advance(&c.loop.buffers, write.n)
			c.sendErr = write.err
		}
	}
	clear(b.writes)
	b.writes = b.writes[:0]
}
