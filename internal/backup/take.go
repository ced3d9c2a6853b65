package backup

import (
	"bufio"
	"context"
	"errors"
	"io"
	"path/filepath"
	"sync/atomic"
	"time"

	"keyway/internal/control/state"
	"keyway/internal/fence"
	"keyway/internal/rdb"
)

const writeBufferBytes = 256 << 10

// take writes a backup into dir, which must be missing or empty. One that fails
// leaves nothing behind.
func (p *Pool) take(ctx context.Context, dir string) (_ *manifest, err error) {
	abandon, err := claimFolder(dir, len(p.Shards))
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			abandon()
		}
	}()
	p.Report(state.Progress{Stage: "starting snapshots"})
	snapshots, taken, err := p.beginSnapshots(ctx)
	if err != nil {
		return nil, err
	}
	defer closeAll(snapshots)

	m := &manifest{Version: manifestVersion, Pool: p.Name, Taken: taken.Truncate(time.Millisecond).UTC(), Placement: p.Placement}
	var savers []*saver
	for index, shard := range p.Shards {
		m.Shards = append(m.Shards, shardFile{Shard: shard.Name, File: shardFileName(index)})
		savers = append(savers, &saver{pool: p, shard: index})
	}
	progress := func() state.Progress {
		now := state.Progress{Stage: "saving"}
		for index, s := range savers {
			now.Keys += s.keys.Load()
			now.Bytes += s.sizeBytes.Load()
			now.TotalKeys += snapshots[index].keys - s.foreignKeys.Load()
		}
		return now
	}
	err = p.reporting(progress, func() error {
		return p.eachShard(ctx, func(ctx context.Context, shard int) (err error) {
			link, file, s := snapshots[shard].link, &m.Shards[shard], savers[shard]
			defer context.AfterFunc(ctx, func() { link.Close() })()
			defer link.Close()
			snapshot, _, err := link.Snapshot()
			if err != nil {
				return err
			}
			file.checksum, err = writeFile(filepath.Join(dir, file.File), func(w io.Writer) error { return s.save(w, snapshot) })
			file.Keys, file.SizeBytes = s.keys.Load(), s.sizeBytes.Load()
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return m, m.seal(dir)
}

// saver copies what the pool owns of one shard's snapshot, without decoding values.
type saver struct {
	pool  *Pool
	shard int

	keys, foreignKeys, sizeBytes atomic.Int64
}

func (s *saver) save(destination io.Writer, snapshot io.Reader) error {
	source, err := rdb.Open(snapshot)
	if err != nil {
		return err
	}
	file := rdb.NewFileWriter(countingWriter{destination, &s.sizeBytes}, source.Version)
	buffered := bufio.NewWriterSize(file, writeBufferBytes)
	write := func(piece []byte) {
		if _, err := buffered.Write(piece); err != nil {
			source.Refuse(err)
		}
	}
	var head rdb.Writer
	for database := rdb.Unset; ; head.Bytes = head.Bytes[:0] {
		record, err := source.Next()
		switch {
		case errors.Is(err, io.EOF):
			return errors.Join(buffered.Flush(), file.Close())
		case err != nil:
			return err
		case record.Kind == rdb.KindLibrary && !fence.IsSource(string(record.Text)):
			head.Library(string(record.Text))
			write(head.Bytes)
		case record.Kind != rdb.KindKey:
		case !s.pool.owns(s.shard, record.DB, record.Name):
			s.foreignKeys.Add(1)
		default:
			if record.DB != database {
				database = record.DB
				head.SelectDB(database)
			}
			head.Key(record.Key)
			write(head.Bytes)
			source.CopyValue(write)
			s.keys.Add(1)
		}
	}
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
