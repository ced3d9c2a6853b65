package eventloop

// Work counts what a loop has done.
type Work struct {
	Rounds int64
	// Reads counts the times that a connection had input, and Writes those that one had output.
	Reads, Writes int64
}

// Work returns the counts since the loop was made, or since [Loop.ResetWork].
func (l *Loop) Work() Work { return l.work }

// ResetWork zeroes the counts.
func (l *Loop) ResetWork() { l.work = Work{} }

// Buffers describes those of a connection, beyond [Conn.Unconsumed] and [Conn.Unsent].
type Buffers struct {
	InputFreeBytes, OutputChunks int
	// IsBackedUp says that the socket takes no more output.
	IsBackedUp bool
}

// Buffers describes the connection's.
func (c *Conn) Buffers() Buffers {
	return Buffers{cap(c.input.bytes) - len(c.input.bytes), len(c.output.sealed) + min(len(c.output.tail), 1), c.blocked}
}
