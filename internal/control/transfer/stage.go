package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"keyway/internal/redis/psync"
	"keyway/internal/redis/rdb"
)

// maxStagedKeys and maxBatchBytes bound what [Staging.Next] copies, but for one large key.
const maxStagedKeys = 512

// Staging copies the keys of one source's snapshot to the targets under other names, so
// that no key there is replaced, and none is seen half written. It replays no write.
type Staging struct {
	transfer *Transfer
	follower *follower
	file     *rdb.File
	detach   func() bool
}

// Staged is a key that a target has under its name with the suffix.
type Staged struct {
	Target, Database int
	Name             string
}

// Stage begins with the snapshot of the plan's first source. The staging ends with ctx.
func Stage(ctx context.Context, plan Plan, suffix string) (*Staging, error) {
	t := newTransfer(plan)
	from := &source{Server: plan.Sources[0], snapshot: newSpool(t.disk), stream: newSpool(t.disk), life: t.life}
	f := newFollower(t, 0, from)
	f.suffix, f.deadlines, t.followers = suffix, nil, []*follower{f}
	s := &Staging{transfer: t, follower: f, detach: context.AfterFunc(ctx, func() { t.end(context.Cause(ctx)) })}
	err := t.open(ctx)
	if err == nil {
		t.workers.Go(func() { t.end(from.receive(plan.KeepSettings)) })
		s.file, err = rdb.Open(from.snapshot.reader(t.life))
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	f.commands = psync.NewCommands(from.stream.reader(t.life), from.start.Offset)
	return s, nil
}

// Next copies some more keys, and returns io.EOF with the last of them. With any other
// error it returns those that it may have written in part.
func (s *Staging) Next() (batch []Staged, err error) {
	t, f := s.transfer, s.follower
	for limit := t.sentBytes.Load() + maxBatchBytes/2; err == nil && len(batch) < maxStagedKeys && t.sentBytes.Load() < limit; {
		var record *rdb.Record
		if record, err = s.file.Next(); err != nil || record.Kind != rdb.KindKey {
			continue
		}
		if target := f.route(record.DB, record.Name); target != Stays {
			batch = append(batch, Staged{target, record.DB, string(record.Name)})
			err = f.copyRecord(s.file, record, target)
		}
	}
	if err == nil || err == io.EOF { //nolint:errorlint // A lost link may wrap it.
		err = cmp.Or(f.settle(), t.audit(), err)
	}
	return batch, causeOr(t.life, err)
}

// Writes shows visit the keys that the source has written since its snapshot, or since
// the last call.
func (s *Staging) Writes(visit func(database int, key []byte)) error {
	f := s.follower
	end, err := f.source.offset()
	for err == nil && f.offset() < end {
		var next psync.Command
		if next, err = f.commands.Next(); err == nil {
			f.appliedBytes.Store(next.End - f.source.start.Offset)
			err = s.visitWritten(next.Args, visit)
		}
	}
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("source %v: %w", f.source.Server, io.ErrUnexpectedEOF)
	}
	return causeOr(s.transfer.life, err)
}

func (s *Staging) visitWritten(args [][]byte, visit func(database int, key []byte)) error {
	f := s.follower
	spec, err := f.resolve(args)
	if err != nil {
		return err
	}
	if !spec.HasKeys() {
		return f.filterKeyless(spec, args)
	}
	for index, access := range spec.Keys(args) {
		if access.Writes() {
			visit(f.database, args[index])
		}
	}
	return nil
}

// SentBytes counts what has been written to the targets.
func (s *Staging) SentBytes() int64 { return s.transfer.sentBytes.Load() }

// Close is as [Transfer.Close].
func (s *Staging) Close() {
	s.detach()
	s.transfer.end(errClosed)
	s.follower.closeLinks()
	s.transfer.Close()
}
