package state

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"keyway/conf"
	"keyway/internal/base/parallel"
)

const (
	// etcd takes 1.5 MB by default, and a ring of 1,000 shards spells out as more.
	maxPlainRecordBytes = 256 << 10
)

// etcdStorage keeps the record of a fleet, and a copy of it in the data folder.
type etcdStorage struct {
	*etcd
	pool   *Pool
	name   string
	logger *slog.Logger
	// announcement holds what this proxy has yet to say about itself.
	announcement chan Member
}

// joinFleet starts from the last record that it can read if etcd is away or full. The data
// folder's may be stale, but then the shards' fence is higher and the proxy does not use them.
func (s *Store) joinFleet(ctx context.Context, pool *Pool, config conf.Pool, seeded bool, logger *slog.Logger) error {
	k := &etcdStorage{etcd: s.etcd, pool: pool, name: config.Name, logger: logger, announcement: make(chan Member, 1)}
	pool.storage, pool.view.peerKeys = k, pool.readPeerKeys()
	member := &membership{etcdStorage: k, self: pool.self}
	err := k.start(ctx, config)
	if err != nil && seeded { // The config alone cannot say where the keys are.
		return err
	}
	if err == nil { // A member is waited for at a cut-over, so it joins before it reads what to serve.
		if err = member.renew(ctx); err == nil || errors.Is(err, errFull) {
			err = cmp.Or(k.refresh(ctx), err)
		}
	}
	if IsOutage(err) {
		member.noteOutage(err)
		err = nil
	}
	if err == nil {
		err = s.Check(pool, config)
	}
	if err == nil && pool.view.Outage == nil {
		err = s.Amend(ctx, pool, config)
	}
	if err != nil {
		member.leave()
		return err
	}
	if err := pool.view.write(pool.path); err != nil {
		member.leave()
		return err
	}
	saved, amended := pool.view.Record, pool.view.Outage == nil
	lifetime, stop := context.WithCancel(s.lifetime)
	var parts sync.WaitGroup
	parts.Go(func() { member.keep(lifetime) })
	parts.Go(func() { k.follow(lifetime) })
	parts.Go(func() { k.keepCopy(lifetime, saved) })
	parts.Go(func() { k.keepPeerKeys(lifetime) })
	if !amended {
		parts.Go(func() { k.amendAfterOutage(lifetime, config) })
	}
	s.background.Go(parts.Wait)
	pool.leave = func() {
		stop()
		parts.Wait()
	}
	return nil
}

// amendAfterOutage stores what the config adds, once etcd takes changes.
func (k *etcdStorage) amendAfterOutage(ctx context.Context, config conf.Pool) {
	for {
		if _, err := k.pool.Await(ctx, func(view View) bool { return view.Outage == nil }); err != nil || ctx.Err() != nil {
			return
		}
		if err := k.pool.store.Amend(ctx, k.pool, config); !IsOutage(err) {
			if err != nil {
				k.logger.Error("cannot store the config's changes to the shards", "error", err)
			}
			return
		}
		parallel.Sleep(ctx, lastReconnectDelay)
	}
}

// start settles whose record counts: etcd's, unless it has none or only the data
// folder's knows of moves.
func (k *etcdStorage) start(ctx context.Context, config conf.Pool) error {
	local := &k.pool.view.Record
	for {
		shared, found, err := k.peek(ctx, k.name)
		switch {
		case err != nil:
			return err
		case found && shared.Origin == local.Origin:
			return nil
		case found && local.Fence > 0:
			return fmt.Errorf("%s and %s come from different histories, and keys may have moved in the first; "+
				"give this fleet another etcd.prefix, or to serve the pool in etcd instead, give this proxy a new data folder", k.pool.path, k.place(k.name))
		case found:
			*local = shared
			return nil
		}
		comparison, err := admit(*local, config, false, slog.New(slog.DiscardHandler))
		if err != nil {
			return err
		}
		if comparison.amend(local) == nil {
			local.Serial++
		}
		if _, _, err := k.put(ctx, 0, *local); err != nil {
			return err
		}
	}
}

// put stores a record if the present one has this revision, which is 0 for none.
func (k *etcdStorage) put(ctx context.Context, revision int64, record Record) (stored bool, newRevision int64, err error) {
	data, err := packRecord(record)
	if err != nil {
		return false, 0, err
	}
	key := k.recordKey(k.name)
	// A conflict may be with an earlier attempt at this very write. It counts only once
	// all attempts are known to have failed, or the caller would make its change twice.
	var undecided atomic.Int64
	reply, err := ask(ctx, k.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.TxnResponse, error) {
		undecided.Add(1)
		reply, err := client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(clientv3.OpPut(key, string(data))).Commit()
		if errors.Is(err, rpctypes.ErrNoLeader) || errors.Is(err, errLoggedOut) {
			undecided.Add(-1)
		} else if err == nil && !reply.Succeeded && undecided.Add(-1) > 0 {
			return nil, errors.New("the record has changed, perhaps by this proxy's unanswered request")
		}
		return reply, err
	})
	if err != nil {
		return false, 0, err
	}
	return reply.Succeeded, reply.Header.Revision, nil
}

func (k *etcdStorage) swap(ctx context.Context, base View, next Record) (stored bool, err error) {
	var revision int64
	if base.revision != 0 { // Otherwise the record is the data folder's, and may be stale.
		stored, revision, err = k.put(ctx, base.revision, next)
	}
	switch {
	case err != nil:
		return false, err
	case !stored:
		return false, k.refresh(ctx)
	}
	k.accept(next, revision)
	return true, nil
}

// retract deletes the record if it has this revision, and the pool no member. If that fails, it stays.
func (k *etcdStorage) retract(revision int64) {
	key := k.recordKey(k.name)
	_, _ = ask(context.Background(), k.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.TxnResponse, error) {
		return client.Txn(ctx).If(
			clientv3.Compare(clientv3.ModRevision(key), "=", revision), clientv3.Compare(clientv3.CreateRevision(k.memberPrefix(k.name)), "=", 0).WithPrefix(),
		).Then(clientv3.OpDelete(key)).Commit()
	})
}

// refresh also puts the record back if etcd has lost it, or its latest changes.
func (k *etcdStorage) refresh(ctx context.Context) error {
	for {
		known, _ := k.pool.View()
		reply, err := ask(ctx, k.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.GetResponse, error) {
			return client.Get(ctx, k.recordKey(k.name))
		})
		if err != nil {
			return err
		}
		var revision int64
		if len(reply.Kvs) > 0 {
			stored, err := k.receive(reply.Kvs[0])
			if err != nil || stored.compare(known.Record) >= 0 {
				return err
			}
			revision = reply.Kvs[0].ModRevision
		}
		restored, _, err := k.put(ctx, revision, known.Record)
		if err != nil {
			return err
		}
		if restored {
			k.logger.Warn("etcd had lost changes to the record; stored this proxy's copy", "epoch", known.Placement.Epoch())
		}
	}
}

func (k *etcdStorage) receive(entry *mvccpb.KeyValue) (Record, error) {
	record, err := Unpack(entry.Value, k.place(k.name))
	if err != nil {
		return record, err
	}
	if known, _ := k.pool.View(); record.Origin != known.Origin {
		return record, fmt.Errorf("%s has been seeded anew, and may not know of keys that have moved; keep this proxy running, "+
			"stop those that serve that record, save a copy of it and delete it, and this proxy stores its own again", k.place(k.name))
	}
	k.accept(record, entry.ModRevision)
	return record, nil
}

// accept never lets the view go back: replies and the watch overtake each other.
func (k *etcdStorage) accept(record Record, revision int64) {
	k.pool.publish(func(view *View) {
		if record.compare(view.Record) >= 0 {
			view.Record, view.revision = record, revision
		}
	})
}

// keepCopy writes behind the view, so that no cut-over waits for this proxy's disk.
func (k *etcdStorage) keepCopy(ctx context.Context, saved Record) {
	for ended := false; !ended; {
		view, err := k.pool.Await(ctx, func(view View) bool { return view.compare(saved) != 0 })
		if ended = err != nil; view.compare(saved) == 0 {
			continue
		}
		saved = view.Record
		if err := k.pool.store.save(saved, k.pool.path); err != nil && !errors.Is(err, errSuspended) {
			k.logger.Error("cannot keep a copy of the record for a start without etcd", "error", err)
		}
	}
}

// packRecord leaves a record readable in etcd, unless it is too long for that.
func packRecord(record Record) ([]byte, error) {
	data, err := json.Marshal(record)
	if err != nil || len(data) <= maxPlainRecordBytes {
		return data, err
	}
	return record.Pack()
}
