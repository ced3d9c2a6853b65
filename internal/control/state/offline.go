package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// This file has what a store does to the record of a pool that this proxy has not joined.

// peekTimeout is short, since [Store.Join] waits for etcd in full afterwards.
const peekTimeout = time.Second

// ErrUnsettled says that the store cannot tell at present which record is a pool's.
var ErrUnsettled = errors.New("the pool's record is not known")

// Stored is a pool's record as a store has it.
type Stored struct {
	Record
	// Found is false if there is none, and InEtcd true if etcd has one.
	Found, InEtcd bool
}

// Load returns the newer of etcd's record and the data folder's.
func (s *Store) Load(ctx context.Context, pool string) (Stored, error) {
	local, err := readRecord(recordPath(s.dataDir, pool))
	found := err == nil
	if !found && !errors.Is(err, fs.ErrNotExist) {
		return Stored{}, err
	}
	if s.etcd == nil {
		return Stored{local, found, false}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, peekTimeout)
	defer cancel()
	switch shared, inEtcd, err := s.etcd.peek(ctx, pool); {
	case err != nil:
		return Stored{}, fmt.Errorf("%w: %w", ErrUnsettled, err)
	case !inEtcd || found && local.Origin == shared.Origin && local.compare(shared) > 0:
		return Stored{local, found, inEtcd}, nil
	case !found || local.Origin == shared.Origin || local.Fence == 0:
		return Stored{shared, true, true}, nil
	case local.Identity.ID != "" && local.Identity.ID == shared.Identity.ID: // A lone proxy of the same shards joins their fleet.
		return Stored{shared, true, true}, s.Keep(pool, shared)
	}
	return Stored{}, fmt.Errorf("%w: etcd's and the data folder's come from different histories", ErrUnsettled)
}

// Keep puts a record in the data folder. [Store.Join] passes it on to etcd, unless that has a newer one.
func (s *Store) Keep(pool string, record Record) error {
	return s.save(record, recordPath(s.dataDir, pool))
}

// Names lists the pools that the data folder has a record of.
func (s *Store) Names() (pools []string, err error) {
	files, err := os.ReadDir(filepath.Join(s.dataDir, folderName))
	for _, file := range files {
		escaped, isRecord := strings.CutSuffix(file.Name(), recordSuffix)
		if name, err := url.PathUnescape(escaped); isRecord && err == nil {
			pools = append(pools, name)
		}
	}
	return pools, err
}

// Served reports whether some proxy of the fleet is a member of a pool.
func (s *Store) Served(ctx context.Context, pool string) (bool, error) {
	if s.etcd == nil {
		return false, nil
	}
	reply, err := ask(ctx, s.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.GetResponse, error) {
		return client.Get(ctx, s.etcd.memberPrefix(pool), clientv3.WithPrefix(), clientv3.WithCountOnly())
	})
	return err == nil && reply.Count > 0, err
}

// Forget deletes the record of a pool that nobody serves.
func (s *Store) Forget(ctx context.Context, pool string) error {
	if s.etcd != nil {
		_, err := ask(ctx, s.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.TxnResponse, error) {
			return client.Txn(ctx).Then(
				clientv3.OpDelete(s.etcd.recordKey(pool)), clientv3.OpDelete(s.etcd.eraKey(pool)), clientv3.OpDelete(s.etcd.claimantPrefix(pool), clientv3.WithPrefix()),
			).Commit()
		})
		if err != nil {
			return err
		}
	}
	return os.RemoveAll(recordPath(s.dataDir, pool))
}
