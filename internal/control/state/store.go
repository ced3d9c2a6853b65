// Package state keeps what must outlive a process: which shard owns which keys, and
// how far a move has come. Each pool has one [Record], in a file for a proxy that
// works alone and in etcd for several.
//
// The config seeds a pool's placement at its first start. From then on the stored
// placement is the truth, so an edit of the config can never remap keys unnoticed.
package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"keyway/conf"
	"keyway/internal/base/durable"
)

const (
	lockName   = "keyway.lock"
	folderName = "state"
)

// Store is a data folder that this process has locked, and etcd if the config names it.
type Store struct {
	dataDir string
	logger  *slog.Logger
	lock    *os.File
	etcd    *etcd // Nil for a proxy that works alone.

	lifetime   context.Context
	stop       context.CancelFunc
	background sync.WaitGroup

	// writing is held while a file is written, which none is while suspended.
	writing   sync.Mutex
	suspended bool
}

var errSuspended = errors.New("the proxy is handing over to a new process")

func (s *Store) save(record Record, path string) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.suspended {
		return errSuspended
	}
	if err := s.keepFolder(); err != nil {
		return err
	}
	return record.write(path)
}

// keepFolder makes the data folder again if somebody has deleted it, since a lone proxy
// that cannot store its record cannot fail over.
func (s *Store) keepFolder() error {
	held, _ := s.lock.Stat() // A file that cannot be examined is the same as no other.
	if named, _ := os.Stat(filepath.Join(s.dataDir, lockName)); os.SameFile(held, named) {
		return durable.MkdirAll(filepath.Join(s.dataDir, folderName), 0o700)
	}
	lock, err := lockFolder(s.dataDir)
	if err != nil {
		return err
	}
	s.lock.Close()
	s.lock = lock
	return nil
}

// Suspend leaves the data folder to the process that is given its lock, unless resume is called.
func (s *Store) Suspend() (lock *os.File, resume func()) {
	set := func(suspended bool) {
		s.writing.Lock()
		defer s.writing.Unlock()
		s.suspended = suspended
	}
	set(true)
	return s.lock, func() {
		_ = unix.Flock(int(s.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) // A successor that failed has released it.
		set(false)
	}
}

// Open creates the data folder if need be, and locks it until Close or the process's end.
// lock is nil, or another process's from [Store.Suspend].
func Open(config *conf.Config, lock *os.File, logger *slog.Logger) (s *Store, err error) {
	s = &Store{dataDir: config.DataDir, logger: logger, lock: lock}
	if s.etcd, err = newEtcd(config.Etcd); err != nil {
		return nil, err
	}
	if lock == nil {
		if s.lock, err = lockFolder(config.DataDir); err != nil {
			return nil, err
		}
	}
	s.lifetime, s.stop = context.WithCancel(context.Background())
	return s, nil
}

func lockFolder(dataDir string) (*os.File, error) {
	if err := durable.MkdirAll(filepath.Join(dataDir, folderName), 0o700); err != nil {
		return nil, fmt.Errorf("cannot use the data folder %s (change it with --data-dir): %w", dataDir, err)
	}
	// Package os opens files close-on-exec, so no child process keeps the lock alive.
	lock, err := os.OpenFile(filepath.Join(dataDir, lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot use the data folder %s (change it with --data-dir): %w", dataDir, err)
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		lock.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("another keyway is using the data folder %s; stop it, or choose another folder with --data-dir", dataDir)
		}
		return nil, fmt.Errorf("locking %s: %w", lock.Name(), err)
	}
	return lock, nil
}

// Close leaves the fleet and releases the folder. Its pools may not be changed afterwards.
func (s *Store) Close() error {
	if s.lifetime.Err() != nil {
		return nil
	}
	s.stop()
	s.background.Wait()
	s.etcd.close()
	if s.suspended {
		return s.lock.Close()
	}
	// A child between fork and exec shares the lock, so closing alone may not free it.
	return errors.Join(unix.Flock(int(s.lock.Fd()), unix.LOCK_UN), s.lock.Close())
}

// Join returns a pool's state, after seeding it from the config if there is none,
// and makes self one of its members. It fails if the config contradicts the record.
//
// The placement keeps its own order of shards, so match them with the config's by name.
func (s *Store) Join(ctx context.Context, config conf.Pool, self Member) (*Pool, error) {
	self.Format = formatVersion
	pool := &Pool{store: s, path: recordPath(s.dataDir, config.Name), changed: make(chan struct{}), self: self}
	if err := s.join(ctx, pool, config); err != nil {
		return nil, fmt.Errorf("pool %q: %w", config.Name, err)
	}
	return pool, nil
}

func (s *Store) join(ctx context.Context, pool *Pool, config conf.Pool) error {
	if s.lifetime.Err() != nil {
		return fmt.Errorf("state in %s: %w", s.dataDir, fs.ErrClosed)
	}
	local, err := readRecord(pool.path)
	seeded := errors.Is(err, fs.ErrNotExist)
	if seeded {
		local, err = Seed(config)
	}
	if err != nil {
		return err
	}
	pool.view.Record = local
	logger := s.logger.With("pool", config.Name)
	if seeded {
		defer func() {
			if view, _ := pool.View(); view.Origin == local.Origin {
				pool.seed = &view.Record
			}
		}()
	}
	if s.etcd != nil {
		return s.joinFleet(ctx, pool, config, seeded, logger)
	}
	comparison, err := admit(local, config, false, logger)
	if err != nil {
		return err
	}
	pool.storage, pool.view.Members = &fileStorage{pool: pool}, []Member{pool.self}
	_, err = pool.Update(ctx, func(r *Record) error {
		upgraded, amended := Upgrade(r) == nil, comparison.amend(r) == nil
		if !seeded && !amended && !upgraded {
			return ErrUnchanged
		}
		return nil
	})
	return err
}

// Check says why a config contradicts a pool's record, if it does.
func (s *Store) Check(pool *Pool, config conf.Pool) error {
	view, _ := pool.View()
	_, err := admit(view.Record, config, s.etcd != nil, s.logger.With("pool", config.Name))
	return err
}

// Amend stores the addresses that a config adds or changes. It asks the store only if there are any.
func (s *Store) Amend(ctx context.Context, pool *Pool, config conf.Pool) error {
	amend := func(r *Record) error {
		comparison, err := compareConfig(*r, config, s.etcd != nil)
		if err != nil {
			return err
		}
		return comparison.amend(r)
	}
	if view, _ := pool.View(); errors.Is(amend(new(view.Clone())), ErrUnchanged) {
		return nil
	}
	_, err := pool.Update(ctx, amend)
	return err
}

func admit(stored Record, config conf.Pool, shared bool, logger *slog.Logger) (comparison, error) {
	comparison, err := compareConfig(stored, config, shared)
	if err == nil {
		err = comparison.refusal()
	}
	if warning := comparison.warning(); err == nil && warning != "" {
		logger.Warn(warning)
	}
	return comparison, err
}

// ReadStored returns a pool's record for a program that does not serve it: etcd's if
// that answers, or else the data folder's, or else the one that a first start would
// seed. It takes no lock, writes nothing, and fails where [Store.Join] would.
func ReadStored(ctx context.Context, config *conf.Config, pool conf.Pool, logger *slog.Logger) (Record, error) {
	record, err := readStored(ctx, config, pool, logger.With("pool", pool.Name))
	if err != nil {
		return record, fmt.Errorf("pool %q: %w", pool.Name, err)
	}
	return record, nil
}

func readStored(ctx context.Context, config *conf.Config, pool conf.Pool, logger *slog.Logger) (Record, error) {
	if pool.Twemproxy || pool.IsCluster() {
		return Seed(pool)
	}
	fleet, err := newEtcd(config.Etcd)
	if err != nil {
		return Record{}, err
	}
	defer fleet.close()
	record, err := readRecord(recordPath(config.DataDir, pool.Name))
	if errors.Is(err, fs.ErrNotExist) {
		record, err = Seed(pool)
	}
	if err == nil && fleet != nil {
		shared, found, failure := fleet.peek(ctx, pool.Name)
		switch {
		case errors.Is(failure, errAway):
			logger.Warn("going by the data folder or the config", "error", failure)
		case failure != nil:
			err = failure
		case found:
			record = shared
		}
	}
	if err != nil {
		return Record{}, err
	}
	comparison, err := admit(record, pool, fleet != nil, logger)
	_ = comparison.amend(&record) // Unchanged will do.
	return record, err
}
