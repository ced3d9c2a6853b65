package persist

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
	"keyway/internal/redis/rdb"
	"keyway/internal/redis/script"
)

// loadSliceBudget is how long clients may wait to be told that the store is loading.
const loadSliceBudget = 5 * time.Millisecond

// ErrLoadAbandoned ends a load that a stop has interrupted.
var ErrLoadAbandoned = errors.New("loading was abandoned")

// loading is the reading of files into the keyspace. It is a coroutine of the event
// loop, which yields whenever it reads a file and has used up its slice.
type loading struct {
	storage  *Storage
	resume   func() (struct{}, bool)
	abandon  func()
	yield    func(struct{}) bool
	timer    *eventloop.Timer
	sliceEnd time.Duration
	err      error
	finish   func(error)
	began    time.Duration

	totalBytes, readBytes int64
	// valueStart is readBytes when the keyspace's count of changes last moved.
	valueStart, changes int64
}

// IsLoading reports whether the keyspace is being filled from a file.
func (s *Storage) IsLoading() bool { return s.loading != nil }

// Replace drops all data, and loads a primary's snapshot instead. done is called at the end.
func (s *Storage) Replace(file io.ReaderAt, sizeBytes int64, done func(error)) {
	s.snapshots.cancel()
	if s.HasLog() {
		s.appendOnly.log.Abandon(nil)
	}
	s.dropData()
	s.LoadedKeys = 0
	s.startLoading(loadSliceBudget, func(l *loading) error {
		l.totalBytes = sizeBytes
		_, err := l.loadSnapshotFrom(file, sizeBytes)
		return err
	}, func(err error) {
		if s.IsDataPartial = err != nil; s.IsDataPartial {
			s.dropData()
		} else if s.HasLog() {
			s.wantSnapshot(forRewrite)
		}
		done(err)
	})
}

func (s *Storage) dropData() {
	s.Keyspace.Flush()
	s.Scripts.FlushLibraries()
}

// startLoading runs load for up to firstSlice at once, and later calls finish.
func (s *Storage) startLoading(firstSlice time.Duration, load func(*loading) error, finish func(error)) {
	l := &loading{storage: s, finish: finish, began: s.Clock.Elapsed}
	l.resume, l.abandon = iter.Pull(func(yield func(struct{}) bool) {
		l.yield = yield
		l.err = load(l)
	})
	l.timer = s.Clock.NewTimer(func() { l.advance(loadSliceBudget) })
	s.loading = l
	l.advance(firstSlice)
}

func (l *loading) advance(budget time.Duration) {
	s, rule := l.storage, l.storage.Keyspace.Expiry
	l.sliceEnd, s.Keyspace.Expiry = s.Clock.Read()+budget, keyspace.ExpiryIgnored
	_, more := l.resume()
	s.Keyspace.Expiry = rule
	if more {
		l.timer.Reset(0)
		return
	}
	s.loading = nil
	l.finish(l.err)
	s.snapshots.timer.Reset(0)
}

// yieldingReader is a file that the loading reads.
type yieldingReader struct {
	file io.ReaderAt
	*loading
}

func (p yieldingReader) ReadAt(buffer []byte, offset int64) (int, error) {
	s := p.storage
	if changes := s.Keyspace.Changes(); changes != p.changes {
		p.changes, p.valueStart = changes, p.readBytes
	}
	s.PaceCollector()
	if s.IsStopRequested.Load() || s.Clock.Read() > p.sliceEnd && !p.yield(struct{}{}) {
		return 0, ErrLoadAbandoned
	}
	p.readBytes += int64(len(buffer))
	return p.file.ReadAt(buffer, offset)
}

// PaceCollector tells the garbage collector's pacer how much of the heap is data. That
// includes the value that is being loaded: taken for garbage, a large one would start
// cycle after cycle.
func (s *Storage) PaceCollector() {
	const memoryPerFileByte = 3
	dataBytes := int64(s.Keyspace.MemoryBytes() + s.Keyspace.SlackBytes())
	if l := s.loading; l != nil {
		dataBytes += memoryPerFileByte * (l.readBytes - l.valueStart)
	}
	s.Pacer.Report(dataBytes)
}

// loadSnapshot adds all that a file holds. Keys that have expired are loaded too,
// and go the usual way: later commands may need them, and replicas a DEL.
func (s *Storage) loadSnapshot(file *rdb.File) (Origin, error) {
	return s.readSnapshot(file, func(record *rdb.Record) {
		if record.Kind == rdb.KindKey {
			s.loadKey(file, record)
		} else if _, err := s.Scripts.LoadLibrary(string(record.Text), script.Replace); err != nil {
			file.Refuse(err)
		}
	})
}

// readSnapshot gives visit each library, and each key that the store can hold.
func (s *Storage) readSnapshot(file *rdb.File, visit func(*rdb.Record)) (origin Origin, err error) {
	for {
		switch record, err := file.Next(); {
		case errors.Is(err, io.EOF):
			return origin, nil
		case err != nil:
			return origin, err
		case record.Kind == rdb.KindAux:
			origin.read(record)
		case record.Kind == rdb.KindLibrary:
			visit(record)
		case record.Kind == rdb.KindKey:
			if err := checkKey(record, s.Keyspace.Databases()); err != nil {
				file.Refuse(err)
			} else {
				visit(record)
			}
		}
	}
}

func (l *loading) loadSnapshotFrom(file io.ReaderAt, sizeBytes int64) (Origin, error) {
	snapshot, err := rdb.Open(io.NewSectionReader(yieldingReader{file, l}, 0, sizeBytes))
	if err != nil {
		return Origin{}, err
	}
	return l.storage.loadSnapshot(snapshot)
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

// Inspect reads a whole snapshot without loading it, and fails unless the store could
// hold it. It may be called from any goroutine.
func (s *Storage) Inspect(file *rdb.File) (origin Origin, hasKeys bool, err error) {
	origin, err = s.readSnapshot(file, func(record *rdb.Record) { hasKeys = hasKeys || record.Kind == rdb.KindKey })
	return origin, hasKeys, err
}

// loadKey leaves any fault with the file.
func (s *Storage) loadKey(file *rdb.File, record *rdb.Record) {
	db, deadline := s.Keyspace.DB(record.DB), keyspace.NoDeadline
	if record.DeadlineMillis != rdb.Unset {
		deadline = max(keyspace.Deadline(record.DeadlineMillis), commands.EarliestDeadline)
	}
	if db.Holds(record.Name) {
		file.Refuse(errors.New("the key is there twice"))
		return
	}
	if record.Type == rdb.TypeString {
		db.PutString(record.Name, nil, file.String(), deadline, keyspace.Event{})
	} else if value := types.Restore(file.Reader, record.Type, s.Settings); file.Err() == nil && !value.Empty() {
		db.Put(record.Name, nil, value, deadline, keyspace.Event{})
	}
	s.LoadedKeys++
}
