package aof

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"keyway/backend/internal/persist/folder"
	"keyway/internal/base/durable"
)

const (
	// maxKeptBytes bounds the buffer that outlives a write.
	maxKeptBytes = 4 << 20
	// maxUnwrittenBytes bounds what waits for a disk that refuses it. Beyond that the
	// log is given up, and a rewrite must make it good.
	maxUnwrittenBytes = 64 << 20
)

// Log appends to a set of files. It belongs to one goroutine.
//
// It is whole while the manifest's files, with the buffer, hold every change. One
// that is not (it is new, the data was replaced, a sync has failed) leaves those
// files alone, as a consistent earlier state, until a rewrite has succeeded.
type Log struct {
	place    Place
	manifest Manifest
	// tail takes the commands. Unless the log is whole it is nil, or during a rewrite
	// a temporary file.
	tail    *os.File
	isWhole bool
	buffer  []byte
	// These count the bytes ever appended, as far as each stage has come.
	appended, written, synced int64
	// writeErr ends with the next good write, and lossErr with the next good rewrite.
	writeErr, lossErr error

	sizeBytes, baseBytes int64
	syncing              chan syncResult // or nil
	delayedSyncs         int64
	background           sync.WaitGroup
	addProcessors        func() (release func())
}

type syncResult struct {
	position int64
	err      error
}

// New returns a log that is not whole, beside the files of manifest, if any. Its
// goroutines call addProcessors when they start, and the result when they end.
func New(place Place, manifest Manifest, addProcessors func() (release func())) (*Log, error) {
	if err := os.MkdirAll(place.Dir, folder.DirMode); err != nil {
		return nil, err
	}
	folder.RemoveTemps(place.Dir)
	return &Log{place: place, manifest: manifest, addProcessors: addProcessors}, durable.SyncDir(filepath.Dir(place.Dir))
}

// Continue makes the log whole, for a store that has just replayed its files.
func (l *Log) Continue() (err error) {
	if last := l.manifest[len(l.manifest)-1]; last.kind == incremental {
		l.tail, err = os.OpenFile(l.place.Path(last), os.O_WRONLY|os.O_APPEND, 0)
	} else {
		err = l.extend()
	}
	l.isWhole = err == nil
	l.measure()
	l.place.removeSuperseded(l.manifest)
	return err
}

// extend starts the next incremental file.
func (l *Log) extend() error {
	next := l.place.next(l.manifest, incremental)
	tail, err := os.OpenFile(l.place.Path(next), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, folder.FileMode)
	if err != nil {
		return err
	}
	manifest := append(slices.Clone(l.manifest), next)
	if err = durable.SyncDir(l.place.Dir); err == nil {
		err = l.place.writeManifest(manifest)
	}
	if err != nil {
		tail.Close()
		return err
	}
	if l.tail != nil {
		l.tail.Close()
	}
	l.tail, l.manifest = tail, manifest
	return nil
}

func (l *Log) measure() {
	l.sizeBytes = 0
	for _, file := range l.manifest {
		if info, err := os.Stat(l.place.Path(file)); err == nil {
			l.sizeBytes += info.Size()
		}
	}
	l.baseBytes = l.sizeBytes
}

// IsWhole is false while the log needs a rewrite.
func (l *Log) IsWhole() bool { return l.isWhole }

// Err returns why changes are not reaching the disk, or nil.
func (l *Log) Err() error { return cmp.Or(l.lossErr, l.writeErr) }

// Appended returns the position after the latest command.
func (l *Log) Appended() int64 { return l.appended }

// IsDurable reports whether a crash would leave all up to a position.
func (l *Log) IsDurable(position int64) bool { return l.isWhole && l.synced >= position }

// Sizes returns the size of the files now, and after the start or the latest rewrite.
func (l *Log) Sizes() (currentBytes, baseBytes int64) { return l.sizeBytes, l.baseBytes }

// BufferedBytes returns how much has yet to be written.
func (l *Log) BufferedBytes() int { return len(l.buffer) }

// UnsyncedBytes returns how much of the last file's end a power loss could take.
func (l *Log) UnsyncedBytes() int64 {
	if !l.isWhole {
		return 0
	}
	return l.written - l.synced
}

// Append buffers encoded commands.
func (l *Log) Append(commands []byte) {
	l.appended += int64(len(commands))
	if l.tail != nil {
		l.buffer = append(l.buffer, commands...)
	}
}

// Write hands the buffer to the kernel. What a failed write leaves is kept for the
// next, so the file always holds a prefix of what was appended.
func (l *Log) Write() {
	if len(l.buffer) == 0 {
		return
	}
	var n int
	n, l.writeErr = l.tail.Write(l.buffer)
	l.written += int64(n)
	l.sizeBytes += int64(n)
	switch {
	case l.writeErr == nil && cap(l.buffer) > maxKeptBytes:
		l.buffer = nil
	case l.writeErr == nil:
		l.buffer = l.buffer[:0]
	case len(l.buffer) > maxUnwrittenBytes:
		l.Abandon(l.writeErr)
	default:
		l.buffer = l.buffer[n:]
	}
}

// Sync writes the buffer, and waits until what has been written is durable.
func (l *Log) Sync() {
	l.Write()
	l.awaitSync()
	if l.tail != nil && l.synced < l.written {
		l.settle(syncResult{l.written, l.tail.Sync()})
	}
}

// StartSync makes what has been written durable in the background, unless that is
// being done. ended is then called, from there, and [Log.CollectSync] should follow.
func (l *Log) StartSync(ended func()) {
	if l.syncing != nil {
		l.delayedSyncs++
		return
	}
	if l.tail == nil || l.synced == l.written {
		return
	}
	tail, position, result := l.tail, l.written, make(chan syncResult, 1)
	l.syncing = result
	l.background.Go(func() {
		defer l.addProcessors()()
		result <- syncResult{position, tail.Sync()}
		ended()
	})
}

// DelayedSyncs counts the times that a sync was wanted while the one before had not ended.
func (l *Log) DelayedSyncs() int64 { return l.delayedSyncs }

// IsSyncing reports whether a background sync has yet to be collected.
func (l *Log) IsSyncing() bool { return l.syncing != nil }

// CollectSync takes the result of a background sync, if there is one yet.
func (l *Log) CollectSync() {
	if len(l.syncing) > 0 {
		l.awaitSync()
	}
}

func (l *Log) awaitSync() {
	if result := l.syncing; result != nil {
		l.syncing = nil
		l.settle(<-result)
	}
}

// settle does not try a failed sync again. The kernel may have dropped the pages, and
// would then report success for a file with a hole.
func (l *Log) settle(result syncResult) {
	if result.err != nil {
		l.Abandon(result.err)
	} else {
		l.synced = result.position
	}
}

// Abandon stops appending until a rewrite begins, and dooms one that has begun.
// cause is nil if nothing has failed, but the data no longer follows from the files.
func (l *Log) Abandon(cause error) {
	switch {
	case l.tail == nil:
	case l.isWhole:
		l.tail.Close()
	default:
		durable.Discard(l.tail)
	}
	l.tail, l.isWhole, l.buffer, l.syncing = nil, false, nil, nil
	l.writeErr, l.lossErr = nil, cmp.Or(cause, l.lossErr)
}

// Close makes all that was appended durable, or says why not.
func (l *Log) Close() error {
	l.Sync()
	err := l.Err()
	if err == nil && !l.isWhole {
		err = errors.New("the append-only file was not yet complete")
	}
	l.Abandon(nil)
	l.background.Wait()
	return err
}
