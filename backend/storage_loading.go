package backend

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types"
	"keyway/backend/internal/types/bloom"
	"keyway/internal/eventloop"
	"keyway/internal/rdb"
	"keyway/internal/redis/script"
)

// loadSliceBudget is how long clients may wait to hear that the store is loading.
const loadSliceBudget = 5 * time.Millisecond

var errLoadAbandoned = errors.New("loading was abandoned")

// loading is the reading of files into the keyspace. It is a coroutine of the event
// loop, which gives way whenever it reads a file and has used up its slice.
type loading struct {
	server   *Server
	resume   func() (struct{}, bool)
	abandon  func()
	giveWay  func(struct{}) bool
	timer    *eventloop.Timer
	sliceEnd time.Duration
	err      error
	finish   func(error)

	totalBytes, readBytes int64
	// valueStart is readBytes when the keyspace's count of changes last moved.
	valueStart, changes int64
}

// startLoading runs load for up to firstSlice at once, and later calls finish.
func (s *Server) startLoading(firstSlice time.Duration, load func(*loading) error, finish func(error)) {
	l := &loading{server: s, finish: finish}
	l.resume, l.abandon = iter.Pull(func(giveWay func(struct{}) bool) {
		l.giveWay = giveWay
		l.err = load(l)
	})
	l.timer = s.newTimer(func() { l.advance(loadSliceBudget) })
	s.loading = l
	l.advance(firstSlice)
}

func (l *loading) advance(budget time.Duration) {
	s := l.server
	l.sliceEnd, s.keyspace.Expiry = s.clock.read()+budget, keyspace.ExpiryIgnored
	_, more := l.resume()
	s.chooseExpiryRule()
	if more {
		l.timer.Reset(0)
		return
	}
	s.loading = nil
	l.finish(l.err)
	s.snapshots.timer.Reset(0)
}

// paced is a file that the loading reads.
type paced struct {
	file io.ReaderAt
	*loading
}

func (p paced) ReadAt(buffer []byte, offset int64) (int, error) {
	s := p.server
	if changes := s.keyspace.Changes(); changes != p.changes {
		p.changes, p.valueStart = changes, p.readBytes
	}
	s.paceCollector()
	if s.isStopRequested.Load() || s.clock.read() > p.sliceEnd && !p.giveWay(struct{}{}) {
		return 0, errLoadAbandoned
	}
	p.readBytes += int64(len(buffer))
	return p.file.ReadAt(buffer, offset)
}

// unlinkedBytes estimates the memory of the value that is being read. Taken for garbage,
// a large one would start cycle after cycle of the collector.
func (l *loading) unlinkedBytes() int64 {
	const memoryPerFileByte = 3
	return memoryPerFileByte * (l.readBytes - l.valueStart)
}

// loadSnapshot adds all that a file holds. Keys that have expired are loaded too,
// and go the usual way: later commands may need them, and replicas a DEL.
func (s *Server) loadSnapshot(file *rdb.File) (origin lineage, err error) {
	for {
		record, err := file.Next()
		switch {
		case errors.Is(err, io.EOF):
			return origin, nil
		case err != nil:
			return origin, err
		case record.Kind == rdb.KindKey:
			s.loadKey(file, record)
		case record.Kind == rdb.KindAux:
			origin.read(record)
		case record.Kind == rdb.KindLibrary:
			if _, err := s.scripts.engine.LoadLibrary(string(record.Text), script.Replace); err != nil {
				file.Refuse(err)
			}
		}
	}
}

func (l *loading) loadSnapshotFrom(file io.ReaderAt, sizeBytes int64) (lineage, error) {
	snapshot, err := rdb.Open(io.NewSectionReader(paced{file, l}, 0, sizeBytes))
	if err != nil {
		return lineage{}, err
	}
	return l.server.loadSnapshot(snapshot)
}

// checkKey returns why the store has no place for a key, if it has none.
func checkKey(record *rdb.Record, databases int) error {
	switch family := record.Type.Family(); {
	case record.DB >= databases:
		return fmt.Errorf("%w: it is in database %d, and the databases setting is %d", rdb.ErrUnsupported, record.DB, databases)
	case family == rdb.FamilyModule && record.Module != bloom.ModuleName:
		return fmt.Errorf("%w: this store cannot hold values of the module type %q", rdb.ErrUnsupported, record.Module)
	case family == rdb.FamilyArray:
		return fmt.Errorf("%w: this store cannot hold values of the type %v", rdb.ErrUnsupported, family)
	}
	return nil
}

// loadKey leaves any fault with the file.
func (s *Server) loadKey(file *rdb.File, record *rdb.Record) {
	if err := checkKey(record, s.keyspace.Databases()); err != nil {
		file.Refuse(err)
		return
	}
	db, deadline := s.keyspace.DB(record.DB), keyspace.NoDeadline
	if record.DeadlineMillis != rdb.Unset {
		deadline = max(keyspace.Deadline(record.DeadlineMillis), commands.EarliestDeadline)
	}
	if db.Holds(record.Name) {
		file.Refuse(errors.New("the key is there twice"))
		return
	}
	if record.Type == rdb.TypeString {
		db.PutString(record.Name, nil, file.String(), deadline, keyspace.Event{})
	} else if value := types.Restore(file.Reader, record.Type, &s.settings); file.Err() == nil && !value.Empty() {
		db.Put(record.Name, nil, value, deadline, keyspace.Event{})
	}
	s.stats.loadedKeys++
}
