package replicate

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"keyway/internal/eventloop"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

const (
	// firstAckInterval doubles up to a second. A primary that has sent its snapshot
	// without a length streams only after an acknowledgement, and misses an early one.
	firstAckInterval = 2 * time.Millisecond
	// maxKeptStreamBytes and maxKeptArguments bound the storage that outlives a large command.
	maxKeptStreamBytes = 1 << 20
	maxKeptArguments   = 1024
)

// Session runs a primary's commands. CLIENT LIST and CLIENT KILL see it as a client.
type Session interface {
	// Replay returns an error for a command that the store cannot follow. hasFailed is
	// for one that has run, and was answered with an error.
	Replay(args [][]byte) (hasFailed bool, err error)
	// Position returns the selected database, and whether a transaction is open.
	Position() (db int, inTransaction bool)
	// NoteInput keeps the client from counting as idle.
	NoteInput()
	OnClose(error)
}

// primaryLink applies a primary's stream.
type primaryLink struct {
	node    *Node
	primary *primary
	conn    *eventloop.Conn
	session Session
	parser  resp.RequestParser
	// pending is the stream from the history's end on. Its first parsedBytes are an
	// open transaction, which counts for nothing until its EXEC.
	pending              []byte
	parsedBytes          int
	args                 [][]byte
	connectedAt, heardAt time.Duration
	wasHeld              bool
	err                  error

	ticker      *eventloop.Timer
	ackInterval time.Duration
	// synced is the offset up to which the log is durable. It moves up to checkpoint
	// when the log is durable up to checkpointPosition.
	synced, checkpoint, checkpointPosition int64
}

func (p *primary) newLink(socket eventloop.Socket, unread []byte) (l *primaryLink, err error) {
	n := p.node
	db := n.streamDB
	if db < 0 || db >= n.Keyspace.Databases() {
		db = 0
	}
	l = &primaryLink{node: n, primary: p, pending: bytes.Clone(unread), ackInterval: firstAckInterval}
	l.connectedAt, l.heardAt = n.Clock.Elapsed, n.Clock.Elapsed
	if l.conn, err = n.Loop.Adopt(socket, l); err != nil {
		return nil, err
	}
	l.session, l.ticker = n.Host.NewSession(l.conn, db), n.Clock.NewTimer(l.tick)
	l.ticker.Reset(0)
	return l, nil
}

func (l *primaryLink) tick() {
	l.ticker.Reset(l.ackInterval)
	l.ackInterval = min(2*l.ackInterval, time.Second)
	l.apply()
	l.acknowledge()
}

// OnInput implements [eventloop.Handler].
func (l *primaryLink) OnInput(input []byte) (consumed int) {
	l.node.Clock.Sync()
	l.heardAt = l.node.Clock.Elapsed
	l.session.NoteInput()
	l.node.Stats.InputBytes += int64(len(input))
	l.pending = append(l.pending, input...)
	l.apply()
	return len(input)
}

// OnDrain implements [eventloop.Handler].
func (l *primaryLink) OnDrain() {}

// OnEOF implements [eventloop.Handler].
func (l *primaryLink) OnEOF() { l.close(errors.New("the primary has closed the connection")) }

// OnClose implements [eventloop.Handler].
func (l *primaryLink) OnClose(cause error) {
	l.ticker.Stop()
	l.session.OnClose(cause)
	l.primary.fail(cmp.Or(l.err, cause, errors.New("the connection was closed from this side")))
}

func (l *primaryLink) close(cause error) {
	l.err = cmp.Or(l.err, cause)
	l.conn.Close()
}

// Resume follows the end of a pause or a script, for which the primary's stream waits.
func (n *Node) Resume() {
	if p := n.primary; p != nil && p.link != nil && p.link.wasHeld {
		p.link.ticker.Reset(0)
	}
}

func (l *primaryLink) apply() {
	if l.node.Host.Activity() != (Activity{}) {
		l.wasHeld = true
		l.conn.Pause()
		return
	}
	if l.wasHeld {
		l.wasHeld, l.heardAt = false, l.node.Clock.Elapsed
		l.conn.Resume()
	}
	applied, n := 0, l.node
	for !l.conn.Closed() {
		args, size, err := l.parser.Parse(l.pending[l.parsedBytes:], l.args)
		if size > 0 && len(args) > 0 {
			err = l.applyCommand(args)
		}
		if err != nil {
			l.close(fmt.Errorf("cannot follow the stream at offset %d: %w", n.history.End.Offset, err))
		}
		if err != nil || size == 0 {
			break
		}
		l.parsedBytes += size
		if db, inTransaction := l.session.Position(); !inTransaction {
			n.history.Append(l.pending[applied:l.parsedBytes])
			applied, n.streamDB = l.parsedBytes, db
		}
	}
	l.discard(applied)
}

func (l *primaryLink) discard(bytes int) {
	l.parsedBytes -= bytes
	switch {
	case bytes == 0:
	case cap(l.pending) > maxKeptStreamBytes:
		l.pending, l.args = append([]byte(nil), l.pending[bytes:]...), nil
	default:
		l.pending = append(l.pending[:0], l.pending[bytes:]...)
	}
}

// applyCommand fails for a write that the store cannot repeat, such as one that is new
// in Redis 8. The replica is then no true copy, and only a snapshot can make it one.
func (l *primaryLink) applyCommand(args [][]byte) error {
	if cap(args) <= maxKeptArguments {
		l.args = args
	}
	if command.Is(args[0], "replconf") { // GETACK is all that a primary sends.
		l.acknowledge()
		return nil
	}
	hasFailed, err := l.session.Replay(args)
	if hasFailed && l.node.Settings.Replication.IsReadOnly {
		err = errors.New("a command has failed")
	}
	if err != nil {
		l.primary.needsSnapshot = true
	}
	return err
}

func (l *primaryLink) acknowledge() {
	offset := l.node.history.End.Offset
	report := []string{"REPLCONF", "ACK", strconv.FormatInt(offset, 10)}
	if storage := l.node.Storage; storage.HasLog() {
		storage.Commit()
		if storage.IsDurable(l.checkpointPosition) {
			l.synced, l.checkpoint, l.checkpointPosition = l.checkpoint, offset, storage.LogEnd()
		}
		if storage.IsDurable(storage.LogEnd()) {
			l.synced = offset
		}
		report = append(report, "FACK", strconv.FormatInt(l.synced, 10))
	}
	l.conn.Write(resp.AppendCommand(nil, report...))
	l.conn.Flush()
}

func (l *primaryLink) checkTimeout() {
	if n := l.node; !l.wasHeld && n.Clock.Elapsed-l.heardAt > n.timeout() {
		l.close(errors.New("the primary has been silent for longer than repl-timeout"))
	}
}
