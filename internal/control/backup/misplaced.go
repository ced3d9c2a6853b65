package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
)

// An owner gets its keys in batches within these bounds, so that it can answer a whole one unread.
const (
	// payloadMarginBytes leave room for the type and the checksum around a value.
	payloadMarginBytes = 20
	maxPlacedKeys      = 256
	maxPlacedBytes     = 128 << 10
)

// placeMisplaced gives a backup's misplaced keys to their owners. RESTORE without REPLACE
// never overwrites, whatever clients do meanwhile. A key that is refused stays in its file.
func (p *Pool) placeMisplaced(ctx context.Context, files []file) error {
	if len(files) == 0 {
		return nil
	}
	placer := placer{pool: p, owners: make([]owner, len(p.Shards))}
	defer placer.close()
	for _, f := range files {
		if err := placer.placeFile(ctx, f.path); err != nil {
			return fmt.Errorf("%s: %w", f.path, err)
		}
	}
	p.note("of its misplaced keys, %d went to their owners", placer.placed)
	if placer.taken > 0 {
		p.note("%d stay in misplaced-N.rdb because the owner has a key of that name", placer.taken)
	}
	if placer.refused > 0 {
		p.note("%d stay in misplaced-N.rdb because the pool cannot take them, such as %v", placer.refused, placer.refusal)
	}
	return nil
}

type placer struct {
	pool   *Pool
	owners []owner

	placed, taken, refused int64
	// refusal is an example.
	refusal error
}

// owner is a connection to a shard, and the batch that is gathering for it.
type owner struct {
	resp.Session
	version  rdb.Version
	database int
	requests []byte
	keys     []string
}

func (p *placer) placeFile(ctx context.Context, path string) error {
	content, err := os.Open(path)
	if err != nil {
		return err
	}
	defer content.Close()
	source, err := rdb.Open(content)
	for err == nil {
		var record *rdb.Record
		if record, err = source.Next(); err == nil && record.Kind == rdb.KindKey {
			err = errors.Join(ctx.Err(), p.placeKey(ctx, source, record))
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	for shard := range p.owners {
		if err := p.flush(&p.owners[shard]); err != nil {
			return err
		}
	}
	return nil
}

func (p *placer) placeKey(ctx context.Context, source *rdb.File, record *rdb.Record) error {
	key, shard := string(record.Name), p.pool.Placement.Shard(record.Name)
	if shard < 0 || !p.pool.uses(record.DB) {
		p.count(key, errors.New("a route or its database gives it to another pool"))
		return nil
	}
	o, err := p.reach(ctx, shard, record.DB)
	if resp.IsRefusal(err) {
		p.count(key, err)
		return nil
	} else if err != nil {
		return fmt.Errorf("shard %v: %w", p.pool.Shards[shard], err)
	}
	value, ok := source.Value(resp.MaxArgumentBytes - payloadMarginBytes)
	if !ok {
		p.count(key, errors.New("it is too large"))
		return source.Err()
	}
	payload, unfit := rdb.Payload(record.Type, value, o.version)
	if unfit != nil {
		p.count(key, unfit)
	} else {
		deadline := strconv.FormatInt(max(record.DeadlineMillis, 0), 10)
		o.requests, o.keys = resp.AppendCommand(o.requests, "RESTORE", key, deadline, string(payload), "ABSTTL"), append(o.keys, key)
	}
	if len(o.keys) < maxPlacedKeys && len(o.requests) < maxPlacedBytes {
		return nil
	}
	return p.flush(o)
}

// reach returns an owner that is connected, and has a database selected.
func (p *placer) reach(ctx context.Context, shard, database int) (*owner, error) {
	o := &p.owners[shard]
	if o.Client == nil {
		var err error
		if o.Session, err = p.pool.Shards[shard].Connect(ctx); err != nil {
			return nil, err
		}
		info, err := o.Info()
		if o.version = rdb.VersionOf(info); err != nil {
			return nil, err
		}
	}
	if database == o.database {
		return o, nil
	}
	if err := p.flush(o); err != nil {
		return nil, err
	}
	if _, err := o.Do("SELECT", strconv.Itoa(database)); err != nil {
		return nil, err
	}
	o.database = database
	return o, nil
}

func (p *placer) flush(o *owner) error {
	if len(o.keys) == 0 {
		return nil
	}
	if err := o.SetDeadline(time.Now().Add(replyTimeout)); err != nil {
		return err
	}
	if _, err := o.Write(o.requests); err != nil {
		return err
	}
	for _, key := range o.keys {
		reply, err := o.Receive()
		if err != nil {
			return err
		}
		p.count(key, reply.Err())
	}
	o.requests, o.keys = nil, nil
	return nil
}

func (p *placer) count(key string, refusal error) {
	switch {
	case refusal == nil:
		p.placed++
	case resp.ErrorCode(refusal) == "BUSYKEY":
		p.taken++
	default:
		p.refused, p.refusal = p.refused+1, fmt.Errorf("%.80q: %w", key, refusal)
	}
}

func (p *placer) close() {
	for _, o := range p.owners {
		if o.Client != nil {
			o.Close()
		}
	}
}
