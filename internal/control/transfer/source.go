package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"keyway/internal/redis/override"
	"keyway/internal/redis/psync"
	"keyway/internal/redis/resp"
)

const (
	receiveBytes = 256 << 10
	// A broken link is resumed from the source's backlog, if that works at once.
	resumeAttempts = 5
	resumePause    = 100 * time.Millisecond
)

// source is a server's data on its way in: the receiver's end, and a connection
// for the follower's questions.
type source struct {
	Server
	snapshot, stream *spool
	// start is where the stream begins. It is set before the snapshot's first byte.
	start psync.Position

	life    context.Context
	session resp.Session
	// inCluster means that it is a node of a Redis Cluster.
	inCluster bool
}

// open returns what the source says of itself before its snapshot.
func (s *source) open() (fields resp.Info, err error) {
	if s.session, err = s.Connect(s.life); err == nil {
		fields, err = s.session.Info("server", "keyspace", "commandstats")
	}
	if err != nil {
		return nil, fmt.Errorf("source %v: %w", s.Server, err)
	}
	s.inCluster = fields["redis_mode"] == "cluster" || fields["server_mode"] == "cluster"
	return fields, nil
}

// ask sends commands that change nothing. It dials again once, because a server
// may drop a connection that was idle during a long copy.
func (s *source) ask(commands ...[]string) ([]resp.Value, error) {
	replies, err := s.pipeline(commands)
	if err == nil {
		return replies, nil
	}
	s.session.Close()
	renewed, err := s.Connect(s.life)
	if err == nil {
		s.session = renewed
		replies, err = s.pipeline(commands)
	}
	if err != nil {
		return nil, s.lost(err)
	}
	return replies, nil
}

func (s *source) pipeline(commands [][]string) ([]resp.Value, error) {
	if !s.inCluster {
		return s.session.Pipeline(commands...)
	}
	// A replica in a cluster would send questions about keys to its primary.
	replies, err := s.session.Pipeline(append([][]string{{"READONLY"}}, commands...)...)
	if err != nil {
		return nil, err
	}
	return replies[1:], nil
}

func (s *source) offset() (int64, error) {
	replies, err := s.ask([]string{"INFO", "replication"})
	if err != nil {
		return 0, err
	}
	return s.offsetIn(replies[0])
}

// offsetIn reads a reply to INFO replication.
func (s *source) offsetIn(reply resp.Value) (int64, error) {
	if err := reply.Err(); err != nil {
		return 0, s.lost(err)
	}
	fields := resp.InfoFields(reply.String())
	if fields["master_replid"] != s.start.ID {
		return 0, s.lost(errNewHistory)
	}
	return fields.Number("master_repl_offset"), nil
}

var errNewHistory = errors.New("it has restarted or changed its role")

func (s *source) lost(cause error) error {
	_, isDenied := errors.AsType[*psync.DeniedError](cause)
	_, isLocal := errors.AsType[spoolError](cause)
	err := fmt.Errorf("source %v: %w", s.Server, cause)
	if isDenied || isLocal {
		return err
	}
	return restart(err)
}

// receive fills the spools until it fails, or the transfer ends.
func (s *source) receive(keepSettings bool) error {
	replica, err := s.attachForSnapshot(keepSettings)
	if err != nil {
		return s.lost(err)
	}
	s.start = replica.Start
	if err := storeSnapshot(replica, s.snapshot); err != nil {
		replica.Close()
		return s.lost(err)
	}
	buffer := make([]byte, receiveBytes)
	for {
		_, err := io.CopyBuffer(s.stream, replica, buffer)
		replica.Close()
		if _, isLocal := errors.AsType[spoolError](err); !isLocal {
			replica, err = s.resume()
		}
		if err != nil {
			return s.lost(err)
		}
	}
}

func (s *source) attachForSnapshot(keepSettings bool) (*psync.Link, error) {
	if !keepSettings {
		restore := s.suspendSyncDelay()
		defer restore()
	}
	return s.attach(psync.Position{})
}

func storeSnapshot(replica *psync.Link, into *spool) error {
	snapshot, _, err := replica.Snapshot()
	if err == nil {
		_, err = io.CopyBuffer(into, snapshot, make([]byte, receiveBytes))
	}
	if err == nil {
		into.end()
	}
	return err
}

// attach acknowledges offset 0 throughout, so that no WAIT counts this replica.
func (s *source) attach(from psync.Position) (*psync.Link, error) {
	return psync.Connect(s.life, psync.Config{
		Address: s.Address, User: s.Username, Password: s.Password,
		Dial: func(ctx context.Context, _ string) (net.Conn, error) { return s.dial(ctx) },
	}, from)
}

func (s *source) received() int64 { return s.start.Offset + s.stream.writtenBytes.Load() }

func (s *source) resume() (replica *psync.Link, err error) {
	for range resumeAttempts {
		select {
		case <-time.After(resumePause):
		case <-s.life.Done():
			return nil, context.Cause(s.life)
		}
		if replica, err = s.attach(psync.Position{ID: s.start.ID, Offset: s.received()}); err != nil {
			continue
		}
		if !replica.Full && replica.Start.ID == s.start.ID {
			return replica, nil
		}
		replica.Close()
		err = errors.New("the writes since are not in its backlog")
		break
	}
	return nil, fmt.Errorf("the replication link broke: %w", err)
}

// suspendSyncDelay saves the five seconds that Redis waits for further replicas
// before a snapshot. A source that refuses is only slower.
func (s *source) suspendSyncDelay() (restore func()) {
	c, err := s.Connect(s.life)
	if err != nil {
		return func() {}
	}
	delay := override.Setting{Name: psync.DelaySetting, Original: c.Setting(psync.DelaySetting), Temporary: "0"}
	if delay.Original == "" || delay.Original == delay.Temporary {
		return func() { c.Close() }
	}
	// The setting must be put back even if the transfer has ended.
	c.Detach()
	c.Timeout = lingerTimeout
	if delay.Apply(c) != nil {
		return func() { c.Close() }
	}
	return func() {
		_, _ = delay.Undo(c)
		c.Close()
	}
}
