package backup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

// capacity is what a shard can take.
type capacity struct {
	version   rdb.Version
	databases int
	memory    memory
	// functionsRefusal is nil if the shard takes libraries.
	functionsRefusal error
	// incomingBytes is the memory that the keys read so far will take.
	incomingBytes atomic.Int64
	// modules has the names of those whose values it has been found to take.
	modules sync.Map
}

// inspection finds out, without writing, whether files can be loaded into a pool.
type inspection struct {
	pool   *Pool
	shards []capacity
	// begunMillis tells which keys have expired, and so will take no room.
	begunMillis int64
	// keys leaves out the misplaced ones. plainBytes is the size of all without compression.
	keys, plainBytes atomic.Int64
}

// inspect finds all that can be known beforehand to stand in the way of a load.
func (p *Pool) inspect(ctx context.Context, files []file, options Options) (*inspection, error) {
	if err := p.checkShards(ctx, options.Existing); err != nil {
		return nil, err
	}
	in, err := p.newInspection(ctx)
	if err != nil {
		return nil, err
	}
	checking := pass{pool: p, files: files, stage: "checking", keys: &in.keys}
	err = checking.run(ctx, func(ctx context.Context, index int, content io.Reader) error {
		return files[index].check(ctx, in, content)
	})
	if err == nil && !options.AllowEviction {
		err = in.checkMemory(options.Existing)
	}
	if err == nil {
		err = in.checkDisk(ctx, options)
	}
	return in, err
}

func (p *Pool) newInspection(ctx context.Context) (*inspection, error) {
	in := &inspection{pool: p, shards: make([]capacity, len(p.Shards)), begunMillis: time.Now().UnixMilli()}
	return in, p.askEachShard(ctx, func(shard int, s resp.Session) error {
		info, err := s.Info()
		c := &in.shards[shard]
		c.version, c.memory = rdb.VersionOf(info), p.memoryOf(s, info)
		if c.databases, _ = strconv.Atoi(s.Setting("databases")); c.databases == 0 {
			c.databases = math.MaxInt
		}
		_, c.functionsRefusal = s.Do("FUNCTION", "LIST")
		return err
	})
}

// read goes through a whole file. A fault in the file is an [*rdb.Error]. A misplaced key
// that the pool cannot take is no fault, since it stays in its file.
func (in *inspection) read(ctx context.Context, source io.Reader, isMisplaced bool) error {
	file, err := rdb.Open(source)
	for err == nil {
		var record *rdb.Record
		switch record, err = file.Next(); {
		case err != nil:
		case record.Kind == rdb.KindLibrary && !fence.IsSource(string(record.Text)):
			err = in.admitLibrary()
		case record.Kind != rdb.KindKey || fence.IsReserved(record.Name):
		case isMisplaced:
			_ = in.admit(ctx, file, record)
		default:
			in.keys.Add(1)
			if err = in.admit(ctx, file, record); err != nil && file.Err() == nil {
				return fmt.Errorf("key %.200q: %w", record.Name, err)
			}
			err = file.Err()
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (in *inspection) admitLibrary() error {
	for shard := range in.shards {
		if err := in.shards[shard].functionsRefusal; err != nil {
			return fmt.Errorf("shard %v cannot hold functions: %w", in.pool.Shards[shard], err)
		}
	}
	return nil
}

var errRoutedAway = errors.New("a route sends it to another pool")

func (in *inspection) admit(ctx context.Context, file *rdb.File, record *rdb.Record) (err error) {
	shard := in.pool.Placement.Shard(record.Name)
	if shard < 0 {
		return errRoutedAway
	}
	c := &in.shards[shard]
	if !in.pool.uses(record.DB) || record.DB >= c.databases {
		return fmt.Errorf("it is in database %d, which the pool does not have", record.DB)
	}
	size := file.Measure(func() { err = in.checkType(ctx, shard, file, record) })
	if err != nil {
		return fmt.Errorf("shard %v cannot hold it: %w", in.pool.Shards[shard], err)
	}
	if record.DeadlineMillis == rdb.Unset || record.DeadlineMillis > in.begunMillis {
		c.incomingBytes.Add(c.memory.needs(record.Key, size))
		in.plainBytes.Add(int64(len(record.Name)) + size.PlainBytes)
	}
	return nil
}

// checkType consumes the value.
func (in *inspection) checkType(ctx context.Context, shard int, file *rdb.File, record *rdb.Record) error {
	c := &in.shards[shard]
	// Lists, sets, sorted sets and plain hashes have a form in every version.
	isPortable := record.Type.Version() <= rdb.VersionRedis72 || record.Type.LoadsIn(c.version)
	if record.Type == rdb.TypeModule {
		_, isPortable = c.modules.Load(record.Module)
	}
	if isPortable {
		file.Skip(record.Type)
		return nil
	}
	if record.Type.Family() == rdb.FamilyStream {
		return file.CheckStream(record.Type, c.version)
	}
	value, ok := file.Value(resp.MaxArgumentBytes)
	if !ok {
		return fmt.Errorf("its %v is too large to convert", record.Type)
	}
	payload, err := rdb.Payload(record.Type, value, c.version)
	if err != nil || record.Type != rdb.TypeModule {
		return err
	}
	// A value whose deadline has passed is parsed, and then dropped.
	err = ask(ctx, in.pool.Shards[shard], func(s resp.Session) error {
		_, err := s.Do("RESTORE", "keyway-probe:"+rand.Text(), "1", string(payload), "ABSTTL")
		return err
	})
	if err != nil {
		return fmt.Errorf("it belongs to the module type %s: %w", record.Module, err)
	}
	c.modules.Store(record.Module, true)
	return nil
}

func (in *inspection) checkMemory(existing Existing) error {
	for shard := range in.shards {
		c := &in.shards[shard]
		if err := c.memory.check(c.incomingBytes.Load(), existing); err != nil {
			return fmt.Errorf("shard %v %w", in.pool.Shards[shard], err)
		}
	}
	return nil
}

// checkDisk is for what a load puts in the data folder: the rollback, and embedded shards' logs.
func (in *inspection) checkDisk(ctx context.Context, options Options) (err error) {
	var neededBytes int64
	if options.keepsRollback() {
		if neededBytes, err = in.pool.estimateBackup(ctx); err != nil {
			return err
		}
	}
	if in.pool.ShardsLogThere {
		neededBytes += in.plainBytes.Load()
	}
	return checkFreeSpace(in.pool.SpoolDir, neededBytes)
}
