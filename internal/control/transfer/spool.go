package transfer

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"keyway/internal/redis/resp"
)

const (
	// segmentBytes is the unit in which a spool gives disk space back.
	segmentBytes = 64 << 20
	// bytesPerTurn is how much a reader works through before it yields. Readers share
	// processors with the proxy's event loops, and Go would let each run for 10 ms.
	bytesPerTurn = 16 << 10
)

// disk is the space that a transfer's spools share.
type disk struct {
	dir       string
	maxBytes  int64
	usedBytes atomic.Int64
}

// createFile returns a file without a name.
func (d *disk) createFile() (*os.File, error) {
	file, err := os.CreateTemp(d.dir, "keyway-spool-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

type segment struct {
	file          *os.File
	written, read int64
}

// spool is a queue of bytes on disk, for one writer and one reader.
type spool struct {
	disk *disk
	// filled has a token if bytes may have come since the reader last found none.
	filled chan struct{}
	// writtenBytes counts all that has ever been written.
	writtenBytes atomic.Int64

	mutex    sync.Mutex
	segments []*segment
	ended    bool
}

func newSpool(d *disk) *spool { return &spool{disk: d, filled: make(chan struct{}, 1)} }

// spoolError tells a fault of the local disk from one of the source.
type spoolError struct{ error }

func (s *spool) Write(data []byte) (int, error) {
	runtime.Gosched()
	if s.disk.usedBytes.Add(int64(len(data))) > s.disk.maxBytes {
		return 0, spoolError{fmt.Errorf("the spool has outgrown %s: the targets, or the bandwidth limit, are too slow",
			resp.HumanBytes(s.disk.maxBytes))}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if err := s.append(data); err != nil {
		return 0, spoolError{fmt.Errorf("spooling: %w", err)}
	}
	s.writtenBytes.Add(int64(len(data)))
	s.signal()
	return len(data), nil
}

func (s *spool) append(data []byte) error {
	if len(s.segments) == 0 || s.segments[len(s.segments)-1].written >= segmentBytes {
		file, err := s.disk.createFile()
		if err != nil {
			return err
		}
		s.segments = append(s.segments, &segment{file: file})
	}
	last := s.segments[len(s.segments)-1]
	size, err := last.file.Write(data)
	last.written += int64(size)
	return err
}

func (s *spool) signal() {
	select {
	case s.filled <- struct{}{}:
	default:
	}
}

// end makes the reader meet io.EOF after what has been written.
func (s *spool) end() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.ended = true
	s.signal()
}

// poll reads what is there, which may be nothing.
func (s *spool) poll(buffer []byte) (int, error) {
	runtime.Gosched()
	buffer = buffer[:min(len(buffer), bytesPerTurn)]
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(s.segments) > 1 && s.segments[0].read == s.segments[0].written {
		s.dropFirst()
	}
	if len(s.segments) == 0 || s.segments[0].read == s.segments[0].written {
		if s.ended {
			return 0, io.EOF
		}
		return 0, nil
	}
	first := s.segments[0]
	size, err := first.file.ReadAt(buffer[:min(int64(len(buffer)), first.written-first.read)], first.read)
	first.read += int64(size)
	return size, err
}

// read waits for at least one byte.
func (s *spool) read(ctx context.Context, buffer []byte) (int, error) {
	for ctx.Err() == nil {
		if size, err := s.poll(buffer); size > 0 || err != nil {
			return size, err
		}
		select {
		case <-s.filled:
		case <-ctx.Done():
		}
	}
	return 0, context.Cause(ctx)
}

func (s *spool) reader(ctx context.Context) io.Reader {
	return readerFunc(func(buffer []byte) (int, error) { return s.read(ctx, buffer) })
}

func (s *spool) dropFirst() {
	s.segments[0].file.Close()
	s.disk.usedBytes.Add(-s.segments[0].written)
	s.segments = s.segments[1:]
}

// discard frees the disk. The writer must have stopped.
func (s *spool) discard() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for len(s.segments) > 0 {
		s.dropFirst()
	}
}

type readerFunc func([]byte) (int, error)

func (read readerFunc) Read(buffer []byte) (int, error) { return read(buffer) }
