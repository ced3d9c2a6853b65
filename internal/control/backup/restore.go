package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"keyway/internal/control/state"
	"keyway/internal/control/transfer"
	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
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
	// NoRollback has [Replace] delete the pool's data without saving it first.
	NoRollback bool
	// Force lets clients write to a pool that imports from a server.
	Force bool
}

// file is an RDB file to be loaded.
type file struct {
	path string
	// checksum is empty if the file has only its own.
	checksum string
	// isMisplaced says that its keys were on a shard which did not own them.
	isMisplaced bool
}

// restore loads the backup in dir, whatever the shape of the pool that it is from.
func (p *Pool) restore(ctx context.Context, dir string, options Options) (*manifest, error) {
	m, err := readManifest(dir)
	if err != nil {
		return nil, explainMissing(dir, err)
	}
	owned, misplaced := m.paths(dir)
	return m, p.load(ctx, owned, misplaced, options)
}

func (p *Pool) importFile(ctx context.Context, path string, options Options) error {
	return explainMissing(path, p.load(ctx, []file{{path: path}}, nil, options))
}

// load writes nothing until every file has been read to its end and found to fit.
func (p *Pool) load(ctx context.Context, files, misplaced []file, options Options) error {
	in, err := p.inspect(ctx, slices.Concat(files, misplaced), options)
	if err != nil {
		return err
	}
	if options.keepsRollback() {
		if err := p.refuseWrites(ctx, replaceRefusal); err != nil {
			return err
		}
	}
	err = p.writeAll(ctx, options, func() error {
		if err := p.makeRoom(ctx, options.Existing); err != nil {
			return err
		}
		if err := p.write(ctx, pass{pool: p, files: files, stage: "loading", totalKeys: in.keys.Load()}, options); err != nil {
			return err
		}
		return p.placeMisplaced(ctx, misplaced)
	})
	if err == nil && (options.keepsRollback() || p.Rollback != "") {
		p.allowWrites()
	}
	return err
}

func (o Options) keepsRollback() bool { return o.Existing == Replace && !o.NoRollback }

// write brings the keys and libraries of a pass's files to the shards.
func (p *Pool) write(ctx context.Context, loading pass, options Options) error {
	loading.keys = new(atomic.Int64)
	return loading.run(ctx, func(ctx context.Context, index int, content io.Reader) error {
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
}

func (f file) check(ctx context.Context, in *inspection, content io.Reader) error {
	if f.checksum == "" {
		if err := in.read(ctx, content, f.isMisplaced); err != nil {
			return fmt.Errorf("%s: %w", f.path, err)
		}
		return nil
	}
	digest := sha256.New()
	content = io.TeeReader(content, digest)
	unfit := in.read(ctx, content, f.isMisplaced)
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
	if p.Rollback != "" && existing != Replace {
		return state.ErrRollbackOwed
	}
	if p.SharedWith != "" && existing == Replace {
		return fmt.Errorf("--replace would delete the keys of pool %q too, which shares this pool's servers; "+
			"--merge replaces only the keys that come in", p.SharedWith)
	}
	// Memory is judged later, by what comes and goes: a full shard is about to be emptied.
	if _, err := transfer.Check(ctx, p.plan(Options{AllowEviction: true})); err != nil || existing != Refuse {
		return err
	}
	// Nothing is deleted, since every key is kept; the first of the pool's ends the scan.
	scan, found := context.WithCancelCause(ctx)
	defer found(nil)
	err := p.sweep(scan, func(shard int, key []byte) (keep bool) {
		if p.Placement.Shard(key) == shard && !fence.IsReserved(key) {
			found(fmt.Errorf("the pool has data, such as the key %.200q; --replace deletes all of it first", key))
		}
		return true
	})
	return cmp.Or(context.Cause(scan), err)
}

// makeRoom deletes only the keys that a shard owns. A misplaced one may be the last of its name.
func (p *Pool) makeRoom(ctx context.Context, existing Existing) error {
	if existing != Replace {
		return nil
	}
	p.Report(state.Progress{Stage: "deleting"})
	if err := p.sweep(ctx, func(shard int, key []byte) bool { return p.Placement.Shard(key) != shard }); err != nil {
		return err
	}
	return p.askEachShard(ctx, func(_ int, s resp.Session) error {
		// Redis frees large values in the background, and counts their memory until then.
		_, err := poll(ctx, replyTimeout, func() (bool, error) {
			info, err := s.Info()
			return info.Number("lazyfree_pending_objects") == 0, err
		})
		if err != nil || p.Databases != nil { // Libraries belong to no database, so other pools may be using them.
			return err
		}
		return deleteLibraries(s)
	})
}

func (p *Pool) sweep(ctx context.Context, keep func(shard int, key []byte) bool) error {
	return p.allShards(ctx, func(ctx context.Context, shard int) error {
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
