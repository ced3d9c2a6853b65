package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"keyway/hotkey"
	"keyway/internal/control/state"
	"keyway/internal/rdb"
	"keyway/internal/transfer"
)

// maxFilesAtOnce bounds the files being read, each of which has a link to every shard.
const maxFilesAtOnce = 4

// Existing says what becomes of the keys that a pool already has.
type Existing uint8

const (
	// Refuse goes on only if there are none.
	Refuse Existing = iota
	// Replace deletes them, and the pool's function libraries.
	Replace
	// Merge keeps those that no incoming key has the name of.
	Merge
)

// Options are the operator's choices for bringing data in.
type Options struct {
	Existing Existing
	// AllowEviction accepts shards that lack the memory.
	AllowEviction bool
}

// file is an RDB file to be loaded.
type file struct {
	path string
	// checksum is empty if the file has only its own.
	checksum string
}

// restore loads the backup in dir, whatever the shape of the pool that it is from.
func (p *Pool) restore(ctx context.Context, dir string, options Options) (*manifest, error) {
	m, err := readManifest(dir)
	if err != nil {
		return nil, err
	}
	var files []file
	for _, shard := range m.Shards {
		files = append(files, file{filepath.Join(dir, shard.File), shard.checksum})
	}
	return m, p.load(ctx, files, options)
}

func (p *Pool) importFile(ctx context.Context, path string, options Options) error {
	return p.load(ctx, []file{{path: path}}, options)
}

// load writes nothing until every file has been read to its end and found to fit.
func (p *Pool) load(ctx context.Context, files []file, options Options) error {
	if err := p.checkShards(ctx, options.Existing); err != nil {
		return err
	}
	in, err := p.newInspection(ctx)
	if err != nil {
		return err
	}
	checking := pass{pool: p, files: files, stage: "checking", keys: &in.keys}
	err = checking.run(ctx, func(ctx context.Context, index int, content io.Reader) error {
		return files[index].check(ctx, in, content)
	})
	if err == nil && !options.AllowEviction {
		err = in.checkMemory(options.Existing)
	}
	if err == nil {
		err = p.makeRoom(ctx, options.Existing)
	}
	if err != nil {
		return err
	}

	loading := pass{pool: p, files: files, stage: "loading", keys: new(atomic.Int64), totalKeys: in.keys.Load()}
	err = loading.run(ctx, func(ctx context.Context, index int, content io.Reader) error {
		plan := p.plan(options)
		route := plan.Route
		plan.Route = func(source int, key []byte) int {
			loading.keys.Add(1)
			return route(source, key)
		}
		for i := range plan.Targets {
			plan.Targets[i].Libraries = index == 0 // Every shard of a pool has the same.
		}
		_, err := transfer.Load(ctx, plan, content)
		return err
	})
	return partlyLoaded(err)
}

func partlyLoaded(err error) error {
	if err != nil {
		return fmt.Errorf("%w; the pool may hold a part of the data", err)
	}
	return nil
}

func (f file) check(ctx context.Context, in *inspection, content io.Reader) error {
	if f.checksum == "" {
		if err := in.read(ctx, content); err != nil {
			return fmt.Errorf("%s: %w", f.path, err)
		}
		return nil
	}
	digest := sha256.New()
	content = io.TeeReader(content, digest)
	unfit := in.read(ctx, content)
	// Damage can look like anything else, so the checksum is asked first.
	if _, err := io.Copy(io.Discard, content); err != nil {
		return err
	}
	switch _, isInFile := errors.AsType[*rdb.Error](unfit); {
	case hexSum(digest) != f.checksum:
		return damaged(f.path, errChecksum)
	case isInFile:
		return fmt.Errorf("%s: %w", f.path, unfit)
	}
	return unfit
}

// checkShards refuses shards that cannot be written to, or should not be.
func (p *Pool) checkShards(ctx context.Context, existing Existing) error {
	if _, err := transfer.Check(ctx, p.plan(Options{})); err != nil || existing != Refuse {
		return err
	}
	// Nothing is deleted, since every key is kept; the first of the pool's ends the scan.
	scan, found := context.WithCancelCause(ctx)
	defer found(nil)
	err := p.sweep(scan, func(shard int, key []byte) (keep bool) {
		if p.Placement.Shard(key) == shard && !hotkey.IsCopy(key) {
			found(fmt.Errorf("the pool has data, such as the key %.200q; --replace deletes all of it first", key))
		}
		return true
	})
	return cmp.Or(context.Cause(scan), err)
}

func (p *Pool) makeRoom(ctx context.Context, existing Existing) error {
	if existing != Replace {
		return nil
	}
	p.Report(state.Progress{Stage: "deleting"})
	if err := p.sweep(ctx, func(_ int, key []byte) bool { return p.Placement.Shard(key) < 0 }); err != nil {
		return err
	}
	if p.Databases != nil {
		return nil // Libraries belong to no database, so other pools may be using them.
	}
	return p.askEachShard(ctx, func(_ int, s session) error { return s.deleteLibraries() })
}

func (p *Pool) sweep(ctx context.Context, keep func(shard int, key []byte) bool) error {
	return p.eachShard(ctx, func(ctx context.Context, shard int) error {
		_, err := transfer.Sweep(ctx, p.Shards[shard], transfer.SweepOptions{
			Databases: p.Databases, Keep: func(key []byte) bool { return keep(shard, key) },
		})
		return err
	})
}

// pass is one reading of all the files.
type pass struct {
	pool      *Pool
	files     []file
	stage     string
	keys      *atomic.Int64
	totalKeys int64
}

func (p pass) run(ctx context.Context, read func(ctx context.Context, index int, content io.Reader) error) error {
	var readBytes atomic.Int64
	var totalBytes int64
	for _, f := range p.files {
		info, err := os.Stat(f.path)
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a file", f.path)
		}
		totalBytes += info.Size()
	}
	progress := func() state.Progress {
		return state.Progress{Stage: p.stage, Keys: p.keys.Load(), TotalKeys: p.totalKeys, Bytes: readBytes.Load(), TotalBytes: totalBytes}
	}
	return p.pool.reporting(progress, func() error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(maxFilesAtOnce)
		for index, f := range p.files {
			group.Go(func() error {
				content, err := os.Open(f.path)
				if err != nil {
					return err
				}
				defer content.Close()
				defer context.AfterFunc(ctx, func() { content.Close() })()
				return read(ctx, index, io.TeeReader(content, countingWriter{io.Discard, &readBytes}))
			})
		}
		return group.Wait()
	})
}
