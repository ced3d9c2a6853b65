package replicate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"keyway/backend/internal/persist"
	"keyway/backend/internal/replicate/history"
	"keyway/internal/eventloop"
	"keyway/internal/redis/psync"
	"keyway/internal/redis/rdb"
)

var errPrimaryIsEmpty = errors.New("the primary has restarted without its data, and this replica keeps its own; " +
	"send it REPLICAOF NO ONE to promote it, or the same REPLICAOF again to follow all the same")

// isRefusal reports whether the replica has turned down what the primary offers.
func isRefusal(err error) bool {
	return errors.Is(err, errPrimaryIsEmpty) || errors.Is(err, rdb.ErrUnsupported)
}

// attempt is one try at a link. Its methods alternate between a goroutine and the loop.
type attempt struct {
	*primary
	ctx  context.Context
	sync *psync.Link

	// These are for a full resynchronization.
	file      *os.File
	sizeBytes int64
	origin    persist.Origin
	hasKeys   bool
}

func (p *primary) connect() {
	n, a := p.node, &attempt{primary: p}
	a.ctx, p.cancel = context.WithCancel(context.Background())
	p.state = connecting
	own := &n.Settings.Replication
	config := psync.Config{
		Address: p.address.HostPort(), User: own.User, Password: own.Password,
		ListeningPort: int(n.announcedPort()), Timeout: n.timeout(), TLS: n.Host.PrimaryTLS(),
	}
	var from psync.Position
	if stream := &n.history; stream.IsRecording() && !p.needsSnapshot {
		from = psync.Position(stream.End)
	}
	a.offLoop(func() (err error) {
		a.sync, err = psync.Connect(a.ctx, config, from)
		return err
	}, a.connected)
}

// announcedPort is where a primary, and through it Sentinel, is told to find this replica.
func (n *Node) announcedPort() int64 {
	switch own := n.Settings; {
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
	n := a.node
	n.background.Go(func() {
		err := work()
		n.Clock.Post(func() {
			if a.ctx.Err() != nil || n.Host.Activity().IsStopping {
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
	n, stream := a.node, &a.node.history
	if !a.sync.Full {
		if id := a.sync.Start.ID; id != stream.End.ID {
			stream.Branch(id)
			n.dropReplicas()
		}
		return a.beginStream()
	}
	if a.sync.Start.ID == a.refusedID && !a.isRequested {
		return errPrimaryIsEmpty // It may have keys by now, but not these.
	}
	if a.file, err = n.Storage.NewSpoolFile(); err != nil {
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
	defer a.node.Storage.Pacer.AddProcessors()()
	source, _, err := a.sync.Snapshot()
	if err != nil {
		return err
	}
	source = io.TeeReader(source, a.file)
	snapshot, err := rdb.Open(source)
	if err == nil {
		a.origin, a.hasKeys, err = a.node.Storage.Inspect(snapshot)
	}
	if err != nil {
		return fmt.Errorf("the primary's snapshot: %w", err)
	}
	a.sizeBytes = snapshot.Offset()
	_, err = io.Copy(io.Discard, source)
	return err
}

// wouldWipe reports whether the snapshot is of a primary that has lost what this store
// has. One that was flushed is still in the history that the store knows.
func (a *attempt) wouldWipe() bool {
	stream := &a.node.history
	isEmpty := !a.hasKeys || a.origin.StartedEmpty && stream.IsRecording()
	return isEmpty && !a.isRequested && a.sync.Start.ID != stream.End.ID && a.node.Keyspace.Len() > 0
}

func (a *attempt) load() error {
	n := a.node
	n.Stats.InputBytes += a.sizeBytes
	if a.wouldWipe() {
		a.refusedID = a.sync.Start.ID
		return errPrimaryIsEmpty
	}
	n.Logger.Info("loading the primary's snapshot", "bytes", a.sizeBytes)
	n.dropReplicas()
	n.history = history.New()
	n.Storage.Replace(a.file, a.sizeBytes, a.loaded)
	return nil
}

func (a *attempt) loaded(err error) {
	if err != nil {
		a.fail(fmt.Errorf("the primary's snapshot: %w", err))
		return
	}
	a.node.beginAt(history.Position(a.sync.Start), a.origin.StreamDB)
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
	a.state, a.isRequested, a.needsSnapshot, a.refusedID, a.lastErr = linkUp, false, false, "", nil
	a.node.Logger.Info("the link to the primary is up", "primary", a.address.HostPort(), "full", a.sync.Full)
	return nil
}
