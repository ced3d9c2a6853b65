package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"keyway/internal/redis/psync"
	"keyway/internal/redis/rdb"
)

// recopyBySnapshot takes keys from a new snapshot, and writes them at its point of
// the stream. That is too much work to abandon with an attempt, so once begun it
// ends only with the transfer.
func (f *follower) recopyBySnapshot(attempt context.Context, keys []keyID) error {
	if attempt.Err() != nil {
		return context.Cause(attempt)
	}
	life, stored := f.transfer.life, newSpool(f.transfer.disk)
	defer stored.discard()
	f.beginRecopy(keys)
	start, err := f.source.receiveSnapshot(stored, f.transfer.plan.KeepSettings)
	if err != nil {
		return f.source.lost(err)
	}
	if start.Offset < f.offset() {
		return nil // The source had begun it earlier, for another replica.
	}
	if err := f.reach(life, start.Offset); err != nil {
		return err
	}
	wanted := map[keyID]bool{}
	for _, key := range keys {
		if !f.postpones(key) {
			wanted[key] = true
		}
	}
	if err := f.copyWanted(stored.reader(life), wanted); err != nil {
		return fmt.Errorf("copying from %v: %w", f.source.Server, err)
	}
	for key := range wanted {
		if err := f.remove(key, moment(time.Now().UnixMilli())); err != nil {
			return err
		}
		f.clean(key)
	}
	return f.settle()
}

// copyWanted leaves in wanted the keys that the snapshot lacks.
func (f *follower) copyWanted(snapshot io.Reader, wanted map[keyID]bool) error {
	file, err := rdb.Open(snapshot)
	for err == nil && len(wanted) > 0 {
		var record *rdb.Record
		if record, err = file.Next(); err != nil || record.Kind != rdb.KindKey {
			continue
		}
		if key := (keyID{record.DB, string(record.Name)}); wanted[key] {
			delete(wanted, key)
			f.clean(key)
			err = f.copyRecord(file, record, f.route(record.DB, record.Name))
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// receiveSnapshot stores a further snapshot, and returns its point of the stream.
func (s *source) receiveSnapshot(into *spool, keepSettings bool) (psync.Position, error) {
	replica, err := s.attachForSnapshot(keepSettings)
	if err != nil {
		return psync.Position{}, err
	}
	defer replica.Close()
	if replica.Start.ID != s.start.ID {
		return psync.Position{}, errNewHistory
	}
	return replica.Start, storeSnapshot(replica, into)
}
