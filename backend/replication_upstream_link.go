package backend

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"keyway/internal/command"
	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

const (
	// firstAckInterval doubles up to a second. A primary that has sent its snapshot
	// without a length streams only after an acknowledgement, and misses an early one.
	firstAckInterval = 2 * time.Millisecond
	// maxKeptStreamBytes bounds the buffer that outlives a large command.
	maxKeptStreamBytes = 1 << 20
)

// primaryLink applies a primary's stream. CLIENT LIST and CLIENT KILL see it as a client.
type primaryLink struct {
	*client
	upstream *upstream
	// pending is the stream from the history's end on. Its first parsedBytes are an
	// open transaction, which counts for nothing until its EXEC.
	pending     []byte
	parsedBytes int
	args        [][]byte
	heardAt     time.Duration
	wasHeld     bool
	err         error

	ticker      *eventloop.Timer
	ackInterval time.Duration
	// synced is the offset up to which the log is durable. It moves up to checkpoint
	// when the log is durable up to checkpointPosition.
	synced, checkpoint, checkpointPosition int64
}

func (u *upstream) newLink(socket eventloop.Socket, unread []byte) (l *primaryLink, err error) {
	s := u.server
	db := s.replication.streamDB
	if db < 0 || db >= s.keyspace.Databases() {
		db = 0
	}
	l = &primaryLink{client: s.newReplayer(db), upstream: u, pending: bytes.Clone(unread), heardAt: s.clock.elapsed, ackInterval: firstAckInterval}
	if l.conn, err = s.loop.Adopt(socket, l); err != nil {
		return nil, err
	}
	s.register(l.client)
	l.ticker = s.newTimer(l.tick)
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
	s := l.server
	s.syncClock()
	l.heardAt, l.activeAt = s.clock.elapsed, s.clock.elapsed
	l.pending = append(l.pending, input...)
	l.apply()
	return len(input)
}

// OnEOF implements [eventloop.Handler].
func (l *primaryLink) OnEOF() { l.close(errors.New("the primary has closed the connection")) }

// OnClose implements [eventloop.Handler].
func (l *primaryLink) OnClose(cause error) {
	l.ticker.Stop()
	l.client.OnClose(cause)
	l.upstream.fail(cmp.Or(l.err, cause, errors.New("the connection was closed from this side")))
}

func (l *primaryLink) close(cause error) {
	l.err = cmp.Or(l.err, cause)
	l.conn.Close()
}

// isHeld reports whether the stream must wait, for a pause or for a slow script.
func (l *primaryLink) isHeld() bool {
	s := l.server
	return s.pause.scope != pauseNothing || s.scripts.isRunning() || s.isStopping
}

// resumeStream follows the end of whatever has held the link.
func (s *Server) resumeStream() {
	if u := s.replication.upstream; u != nil && u.link != nil && u.link.wasHeld {
		u.link.ticker.Reset(0)
	}
}

func (l *primaryLink) apply() {
	if l.isHeld() {
		l.wasHeld = true
		l.conn.Pause()
		return
	}
	if l.wasHeld {
		l.wasHeld, l.heardAt = false, l.server.clock.elapsed
		l.conn.Resume()
	}
	applied, r := 0, &l.server.replication
	for !l.conn.Closed() {
		args, size, err := l.parser.Parse(l.pending[l.parsedBytes:], l.args)
		if size > 0 && len(args) > 0 {
			err = l.applyCommand(args)
		}
		if err != nil {
			l.close(fmt.Errorf("cannot follow the stream at offset %d: %w", r.history.End.Offset, err))
		}
		if err != nil || size == 0 {
			break
		}
		l.parsedBytes += size
		if l.transaction.state == noTransaction {
			r.history.Append(l.pending[applied:l.parsedBytes])
			applied, r.streamDB = l.parsedBytes, l.DB.Index()
			l.server.serveWaiters()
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
	s := l.server
	failures := s.stats.replayFailures
	err := l.replay(args)
	if s.stats.replayFailures > failures && s.settings.Replication.IsReadOnly {
		err = errors.New("a command has failed")
	}
	if err != nil {
		l.upstream.needsSnapshot = true
	}
	return err
}

func (l *primaryLink) acknowledge() {
	offset := l.server.replication.history.End.Offset
	report := []string{"REPLCONF", "ACK", strconv.FormatInt(offset, 10)}
	if log := l.server.appendOnly.log; log != nil {
		l.server.commitLog()
		if log.IsDurable(l.checkpointPosition) {
			l.synced, l.checkpoint, l.checkpointPosition = l.checkpoint, offset, log.Appended()
		}
		if log.IsDurable(log.Appended()) {
			l.synced = offset
		}
		report = append(report, "FACK", strconv.FormatInt(l.synced, 10))
	}
	l.conn.Write(resp.AppendCommand(nil, report...))
	l.conn.Flush()
}

func (l *primaryLink) review() {
	if s := l.server; !l.wasHeld && s.clock.elapsed-l.heardAt > s.replicationTimeout() {
		l.close(errors.New("the primary has been silent for longer than repl-timeout"))
	}
}
