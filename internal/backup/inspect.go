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

	"keyway/hotkey"
	"keyway/internal/rdb"
	"keyway/internal/resp"
)

// keyOverheadBytes is less than any server spends on a key beside its bytes.
const keyOverheadBytes = 16

// capacity is what a shard can take.
type capacity struct {
	version   rdb.Version
	databases int
	// maxBytes is 0 for no limit.
	maxBytes, usedBytes int64
	incomingBytes       atomic.Int64
	// modules has the names of those whose values it has been found to take.
	modules sync.Map
}

// inspection finds out, without writing, whether files can be loaded into a pool.
type inspection struct {
	pool   *Pool
	shards []capacity
	keys   atomic.Int64
}

func (p *Pool) newInspection(ctx context.Context) (*inspection, error) {
	in := &inspection{pool: p, shards: make([]capacity, len(p.Shards))}
	return in, p.askEachShard(ctx, func(shard int, s session) error {
		info, err := s.info()
		c := &in.shards[shard]
		c.version = rdb.VersionOf(info)
		c.maxBytes, _ = strconv.ParseInt(info["maxmemory"], 10, 64)
		c.usedBytes, _ = strconv.ParseInt(info["used_memory"], 10, 64)
		if c.databases, _ = strconv.Atoi(s.setting("databases")); c.databases == 0 {
			c.databases = math.MaxInt
		}
		return err
	})
}

// read goes through a whole file. A fault in the file is an [*rdb.Error].
func (in *inspection) read(ctx context.Context, source io.Reader) error {
	file, err := rdb.Open(source)
	for err == nil {
		var record *rdb.Record
		if record, err = file.Next(); err != nil || record.Kind != rdb.KindKey || hotkey.IsCopy(record.Name) {
			continue
		}
		in.keys.Add(1)
		if err = in.admit(ctx, file, record); err != nil && file.Err() == nil {
			return fmt.Errorf("key %.200q: %w", record.Name, err)
		}
		err = file.Err()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

var errRoutedAway = errors.New("a route sends it to another pool")

func (in *inspection) admit(ctx context.Context, file *rdb.File, record *rdb.Record) error {
	shard := in.pool.Placement.Shard(record.Name)
	if shard < 0 {
		return errRoutedAway
	}
	c, start := &in.shards[shard], file.Offset()
	if !in.pool.uses(record.DB) || record.DB >= c.databases {
		return fmt.Errorf("it is in database %d, which the pool does not have", record.DB)
	}
	if err := in.checkType(ctx, shard, file, record); err != nil {
		return fmt.Errorf("shard %v cannot hold it: %w", in.pool.Shards[shard], err)
	}
	c.incomingBytes.Add(file.Offset() - start + int64(len(record.Name)) + keyOverheadBytes)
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
	value, ok := file.Value(resp.MaxArgumentBytes)
	if !ok {
		return fmt.Errorf("its %v is too large to convert", record.Type)
	}
	payload, err := rdb.Payload(record.Type, value, c.version)
	if err != nil || record.Type != rdb.TypeModule {
		return err
	}
	// A value whose deadline has passed is parsed, and then dropped.
	err = ask(ctx, in.pool.Shards[shard], func(s session) error {
		_, err := s.do("RESTORE", "keyway-probe:"+rand.Text(), "1", string(payload), "ABSTTL")
		return err
	})
	if err != nil {
		return fmt.Errorf("it belongs to the module type %s: %w", record.Module, err)
	}
	c.modules.Store(record.Module, true)
	return nil
}

// checkMemory goes by the size in the files, which is the least that keys take in memory.
func (in *inspection) checkMemory(existing Existing) error {
	for shard := range in.shards {
		c := &in.shards[shard]
		free := c.maxBytes
		if existing != Replace {
			free -= c.usedBytes
		}
		if incoming := c.incomingBytes.Load(); c.maxBytes > 0 && incoming > free {
			return fmt.Errorf("shard %v lacks the memory: at least %s would come, and its maxmemory leaves %s",
				in.pool.Shards[shard], resp.HumanBytes(incoming), resp.HumanBytes(max(free, 0)))
		}
	}
	return nil
}
