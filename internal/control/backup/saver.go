package backup

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"

	"keyway/internal/redis/rdb"
	"keyway/internal/shard/fence"
)

const writeBufferBytes = 256 << 10

// scope says which of a shard's keys are saved.
type scope uint8

const (
	onlyOwned scope = iota
	withMisplaced
)

// saver sorts one shard's snapshot into files, without decoding values.
type saver struct {
	pool       *Pool
	shard      int
	scope      scope
	isLeftover func(key []byte) bool

	owned, misplaced output
	foreignKeys      atomic.Int64
}

func (s *saver) save(dir string, snapshot io.Reader) (saved shardFile, err error) {
	source, err := rdb.Open(snapshot)
	if err != nil {
		return saved, err
	}
	var misplaced dataFile
	saved.Shard = s.pool.Shards[s.shard].Name
	saved.dataFile, err = s.owned.fill(dir, shardFileName(s.shard), source, func() (err error) {
		misplaced, err = s.misplaced.fill(dir, misplacedFileName(s.shard), source, func() error { return s.sort(source) })
		return err
	})
	switch {
	case err != nil:
	case misplaced.Keys > 0:
		saved.Misplaced = &misplaced
	default:
		err = os.Remove(filepath.Join(dir, misplaced.File))
	}
	return saved, err
}

func (s *saver) sort(source *rdb.File) error {
	for {
		record, err := source.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case record.Kind == rdb.KindLibrary && !fence.IsSource(string(record.Text)):
			s.owned.copyLibrary(record)
		case record.Kind != rdb.KindKey:
		default:
			if destination := s.outputFor(record); destination != nil {
				destination.copyKey(record)
			} else {
				s.foreignKeys.Add(1)
			}
		}
	}
}

// outputFor is nil for other pools' keys, Keyway's own and the leftovers of a move. A key
// that a route gives to another pool is misplaced, unless that pool may be on this server.
func (s *saver) outputFor(record *rdb.Record) *output {
	switch owner := s.pool.Placement.Shard(record.Name); {
	case owner < 0 && s.pool.SharedWith != "" || !s.pool.uses(record.DB) || fence.IsReserved(record.Name):
		return nil
	case owner == s.shard:
		return &s.owned
	case s.scope == withMisplaced && !s.isLeftover(record.Name):
		return &s.misplaced
	}
	return nil
}

// output is an RDB file that takes records from a snapshot. A failed write becomes the snapshot's fault.
type output struct {
	source   *rdb.File
	buffered *bufio.Writer
	head     rdb.Writer
	database int

	keys, sizeBytes atomic.Int64
}

// fill keeps the file open while copyRecords runs, and returns once it is on disk.
func (o *output) fill(dir, name string, source *rdb.File, copyRecords func() error) (dataFile, error) {
	checksum, err := writeFile(filepath.Join(dir, name), func(w io.Writer) error {
		file := rdb.NewFileWriter(countingWriter{w, &o.sizeBytes}, source.Version)
		o.source, o.buffered, o.database = source, bufio.NewWriterSize(file, writeBufferBytes), rdb.Unset
		if err := copyRecords(); err != nil {
			return err
		}
		return errors.Join(o.buffered.Flush(), file.Close())
	})
	return dataFile{File: name, Keys: o.keys.Load(), SizeBytes: o.sizeBytes.Load(), checksum: checksum}, err
}

func (o *output) write(piece []byte) {
	if _, err := o.buffered.Write(piece); err != nil {
		o.source.Refuse(err)
	}
}

func (o *output) writeHead() {
	o.write(o.head.Bytes)
	o.head.Bytes = o.head.Bytes[:0]
}

func (o *output) copyLibrary(record *rdb.Record) {
	o.head.Library(string(record.Text))
	o.writeHead()
}

func (o *output) copyKey(record *rdb.Record) {
	if record.DB != o.database {
		o.database = record.DB
		o.head.SelectDB(record.DB)
	}
	o.head.Key(record.Key)
	o.writeHead()
	o.source.CopyValue(o.write)
	o.keys.Add(1)
}

type countingWriter struct {
	io.Writer
	count *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.count.Add(int64(n))
	return n, err
}
