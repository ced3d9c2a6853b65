// Package snapshot writes a keyspace, as it is at one moment, to an RDB file while
// the keyspace stays in use. Records are encoded on the keyspace's goroutine, in
// steps of some microseconds; another goroutine checksums and writes them.
package snapshot

import (
	"errors"
	"io"
	"os"
	"sync/atomic"

	"keyway/backend/internal/keyspace"
	"keyway/internal/redis/rdb"
)

const (
	keysPerStep = 64
	// maxChunksInFlight bounds how far encoding runs ahead of the disk.
	maxChunksInFlight = 16
	// bytesPerSync bounds what a snapshot leaves unwritten in the kernel, behind
	// which a sync of the append-only file might have to wait.
	bytesPerSync = 8 << 20
)

// ErrCancelled is the result of a job that was cancelled in time.
var ErrCancelled = errors.New("the snapshot was cancelled")

// AuxField is a named text at the start of a file.
type AuxField struct{ Name, Text string }

// Options says what a snapshot holds besides keys, and where it goes.
type Options struct {
	AuxFields []AuxField
	Libraries []string
	// File is empty, and open for reading too. It stays the caller's.
	File *os.File
	// Publish makes the complete file durable, off the keyspace's goroutine. It is
	// nil for a file that need not last.
	Publish func() error
	// LikelyVersion is a guess, such as the previous result. The header comes before
	// the version is known, and a wrong one costs another pass over the file.
	LikelyVersion rdb.Version
	// AddProcessors is called by the file's goroutine, which calls the result when it ends.
	AddProcessors func() (release func())
}

// Job is a snapshot in the making.
type Job struct {
	encoder
	walk      *keyspace.Snapshot
	stage     stage
	totalKeys int64
	ended     chan struct{}
	err       error // once ended is closed
}

type stage uint8

const (
	walking stage = iota
	draining
	handedOver
)

// pipe is what the two goroutines share.
type pipe struct {
	chunks, spent chan []byte
	isCancelled   atomic.Bool
}

func (p *pipe) newChunk() []byte {
	select {
	case chunk := <-p.spent:
		return chunk[:0]
	default:
		return make([]byte, 0, chunkBytes+maxWholeBytes)
	}
}

func (p *pipe) recycle(chunk []byte) {
	if cap(chunk) == chunkBytes+maxWholeBytes && len(p.spent) < cap(p.spent) {
		p.spent <- chunk
	}
}

// Start fixes the moment. [Job.Step] must be called until the job is done, before
// another is started.
func Start(space *keyspace.Keyspace, options Options) *Job {
	j := &Job{ended: make(chan struct{}), totalKeys: space.Len()}
	j.pipe = &pipe{chunks: make(chan []byte, maxChunksInFlight), spent: make(chan []byte, maxChunksInFlight)}
	j.db, j.version = -1, rdb.VersionRedis5
	for _, field := range options.AuxFields {
		j.tail.Aux(field.Name, field.Text)
	}
	for _, source := range options.Libraries {
		j.tail.Library(source)
		j.version = rdb.VersionRedis70
	}
	for index := range space.Databases() {
		if db := space.DB(index); db.Len() > 0 {
			j.tail.SelectDB(index)
			j.tail.ResizeDB(db.Len(), db.Expiring())
		}
	}
	j.walk = space.Snapshot(&j.encoder)
	go func() {
		defer close(j.ended)
		defer options.AddProcessors()()
		j.err = j.write(options)
	}()
	return j
}

// Keys returns how many have been saved, and how many the snapshot has in all.
func (j *Job) Keys() (saved, total int64) { return j.savedKeys, j.totalKeys }

// Progress says what a job needs next.
type Progress uint8

// The states of progress.
const (
	// Working asks for another step at once.
	Working Progress = iota
	// Waiting asks for one in a while, since the disk is behind.
	Waiting
	Done
)

// Step does a little of the work.
func (j *Job) Step() Progress {
	switch {
	case j.stage == handedOver:
		select {
		case <-j.ended:
			return Done
		default:
			return Waiting
		}
	case len(j.chunks) == cap(j.chunks):
		return Waiting
	case len(j.queue) > 0:
		j.advance()
	case j.stage == draining:
		close(j.chunks)
		j.stage = handedOver
	case !j.walk.Walk(keysPerStep):
		j.queue, j.stage = append(j.queue, piece{Writer: j.tail}), draining
	}
	return Working
}

// Cancel makes the remaining steps quick, and their output void.
func (j *Job) Cancel() { j.isCancelled.Store(true) }

// Result returns the outcome of a job that is done.
func (j *Job) Result() (rdb.Version, error) { return j.version, j.err }

func (j *Job) write(options Options) (err error) {
	guess := max(options.LikelyVersion, rdb.VersionRedis5)
	file, unsynced := rdb.NewFileWriter(options.File, guess), 0
	var recordBytes int64
	for chunk := range j.chunks {
		if !j.isCancelled.Load() {
			_, err = file.Write(chunk)
			recordBytes += int64(len(chunk))
			if unsynced += len(chunk); err == nil && unsynced >= bytesPerSync && options.Publish != nil {
				unsynced, err = 0, options.File.Sync()
			}
			if err != nil {
				j.Cancel()
			}
		}
		j.recycle(chunk)
	}
	switch {
	case err != nil:
	case j.isCancelled.Load():
		err = ErrCancelled
	default:
		err = file.Close()
	}
	if err == nil && j.version != guess {
		err = relabel(options.File, recordBytes, j.version)
	}
	if err == nil && options.Publish != nil {
		err = options.Publish()
	}
	return err
}

// relabel writes a file over itself, for the sake of its header and checksum.
func relabel(file *os.File, recordBytes int64, version rdb.Version) error {
	const headerBytes = int64(len("REDIS0009"))
	relabelled := rdb.NewFileWriter(io.NewOffsetWriter(file, 0), version)
	if _, err := io.CopyBuffer(relabelled, io.NewSectionReader(file, headerBytes, recordBytes), make([]byte, chunkBytes)); err != nil {
		return err
	}
	return relabelled.Close()
}
