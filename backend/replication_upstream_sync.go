package backend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"keyway/backend/internal/history"
	"keyway/internal/eventloop"
	"keyway/internal/psync"
	"keyway/internal/rdb"
)

var errPrimaryIsEmpty = errors.New("the primary has restarted without its data, and this replica keeps its own; " +
	"send it REPLICAOF NO ONE to promote it, or the same REPLICAOF again to follow all the same")

// isRefusal reports whether the replica has turned down what the primary offers.
func isRefusal(err error) bool {
	return errors.Is(err, errPrimaryIsEmpty) || errors.Is(err, rdb.ErrUnsupported)
}

// attempt is one try at a link. Its methods alternate between a goroutine and the loop.
type attempt struct {
	*upstream
	ctx  context.Context
	sync *psync.Link

	// These are for a full resynchronization.
	file      *os.File
	sizeBytes int64
	origin    lineage
	hasKeys   bool
}

func (u *upstream) connect() {
	s, a := u.server, &attempt{upstream: u}
	a.ctx, u.cancel = context.WithCancel(context.Background())
	u.state = connecting
	own := &s.settings.Replication
	config := psync.Config{
		Address: u.address.HostPort(), User: own.User, Password: own.Password,
		ListeningPort: int(s.announcedPort()), Timeout: s.replicationTimeout(), TLS: s.tls.primary,
	}
	var from psync.Position
	if stream := &s.replication.history; stream.IsRecording() && !u.needsSnapshot {
		from = psync.Position(stream.End)
	}
	a.offLoop(func() (err error) {
		a.sync, err = psync.Connect(a.ctx, config, from)
		return err
	}, a.connected)
}

// announcedPort is where a primary, and through it Sentinel, is told to find this replica.
func (s *Server) announcedPort() int64 {
	switch own := &s.settings; {
	case own.Replication.AnnouncedPort != 0:
		return own.Replication.AnnouncedPort
	case own.TLS.ForReplication && own.TLS.Port != 0:
		return own.TLS.Port
	default:
		return own.Port
	}
}

// offLoop runs work in a goroutine, and then next on the loop if the attempt still stands.
func (a *attempt) offLoop(work, next func() error) {
	s := a.server
	s.background.Go(func() {
		err := work()
		s.post(func() {
			if a.ctx.Err() != nil || s.isStopping {
				return
			}
			if err == nil {
				err = next()
			}
			if err != nil {
				a.fail(err)
			}
		})
	})
}

func (a *attempt) connected() (err error) {
	s, stream := a.server, &a.server.replication.history
	if !a.sync.Full {
		if id := a.sync.Start.ID; id != stream.End.ID {
			stream.Branch(id)
			s.dropReplicas()
		}
		return a.beginStream()
	}
	if a.sync.Start.ID == a.refusedID && !a.isOrdered {
		return errPrimaryIsEmpty // It may have keys by now, but not these.
	}
	if a.file, err = s.newSpoolFile(); err != nil {
		return err
	}
	context.AfterFunc(a.ctx, func() { a.file.Close() })
	a.state = syncing
	a.offLoop(a.download, a.load)
	return nil
}

// download checks the snapshot as it arrives, so that the old data is dropped only for
// a whole one that the store can hold.
func (a *attempt) download() error {
	defer a.server.pacer.Widen()()
	source, _, err := a.sync.Snapshot()
	if err != nil {
		return err
	}
	source = io.TeeReader(source, a.file)
	snapshot, err := rdb.Open(source)
	for err == nil {
		var record *rdb.Record
		switch record, err = snapshot.Next(); {
		case err != nil:
		case record.Kind == rdb.KindAux:
			a.origin.read(record)
		case record.Kind == rdb.KindKey:
			a.hasKeys = true
			if err := checkKey(record, a.server.keyspace.Databases()); err != nil {
				snapshot.Refuse(err)
			}
		}
	}
	if !errors.Is(err, io.EOF) {
		return fmt.Errorf("the primary's snapshot: %w", err)
	}
	a.sizeBytes = snapshot.Offset()
	_, err = io.Copy(io.Discard, source)
	return err
}

// wouldWipe reports whether the snapshot is of a primary that has lost what this store
// has. One that was flushed is still in the history that the store knows.
func (a *attempt) wouldWipe() bool {
	stream := &a.server.replication.history
	isEmpty := !a.hasKeys || a.origin.startedEmpty && stream.IsRecording()
	return isEmpty && !a.isOrdered && a.sync.Start.ID != stream.End.ID && a.server.keyCount() > 0
}

func (a *attempt) load() error {
	s := a.server
	if a.wouldWipe() {
		a.refusedID = a.sync.Start.ID
		return errPrimaryIsEmpty
	}
	s.logger.Info("loading the primary's snapshot", "bytes", a.sizeBytes)
	s.snapshots.cancel()
	s.dropReplicas()
	s.replication.history = history.New()
	if log := s.appendOnly.log; log != nil {
		log.Abandon(nil)
	}
	s.dropData()
	s.stats.loadedKeys = 0
	s.startLoading(loadSliceBudget, func(l *loading) error {
		l.totalBytes = a.sizeBytes
		_, err := l.loadSnapshotFrom(a.file, a.sizeBytes)
		return err
	}, a.loaded)
	return nil
}

func (a *attempt) loaded(err error) {
	s := a.server
	if s.isDataVoid = err != nil; s.isDataVoid {
		s.dropData()
		a.fail(fmt.Errorf("the primary's snapshot: %w", err))
		return
	}
	s.replication.beginAt(history.Position(a.sync.Start), a.origin.streamDB)
	if s.appendOnly.log != nil {
		s.wantSnapshot(forRewrite)
	}
	if err := a.beginStream(); err != nil {
		a.fail(err)
	}
}

func (a *attempt) beginStream() error {
	conn, unread, err := a.sync.Release()
	a.cancel()
	if err != nil {
		return err
	}
	socket, err := eventloop.Detach(conn)
	if err != nil {
		return err
	}
	if a.link, err = a.newLink(socket, unread); err != nil {
		return err
	}
	a.state, a.isOrdered, a.needsSnapshot, a.refusedID, a.lastErr = linkUp, false, false, "", nil
	a.server.logger.Info("the link to the primary is up", "primary", a.address.HostPort(), "full", a.sync.Full)
	return nil
}
