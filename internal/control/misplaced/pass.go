package misplaced

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"keyway/internal/base/parallel"
	"keyway/internal/control/state"
	"keyway/internal/control/transfer"
	"keyway/internal/redis/resp"
)

const (
	// Securing an owner may take a snapshot, so it is done only for so many keys or bytes.
	maxUnreleasedKeys  = 500_000
	maxUnreleasedBytes = 256 << 20
	// minFreeBytes is the room that an owner needs for one more batch.
	minFreeBytes   = 1 << 20
	cleanUpTimeout = 5 * time.Second
)

// pass works through one snapshot of a shard.
type pass struct {
	Rehoming
	shard     string
	owners    []string // Sorted.
	result    *Result
	totalKeys int64

	servers *shards
	staging *transfer.Staging
	// runIDs are the servers' at the start. One that restarts may have lost what it was given.
	runIDs map[string]string
	full   map[string]bool
	// written are the misplaced keys of which the snapshot is out of date.
	written map[key]bool
	// unreleased are to be deleted once their owners are secured.
	unreleased    map[key]resolution
	touched       map[string]bool
	releasedBytes int64

	conflicts Tally
	// obstacle is why some keys are left for another pass.
	obstacle error
}

// resolution is why a misplaced key may go.
type resolution uint8

const (
	rehomed resolution = iota
	dropped
)

func (r Rehoming) newPass(servers *shards, shard string, survey Survey) *pass {
	return &pass{
		Rehoming: r, servers: servers, shard: shard, owners: survey.Owners[shard], totalKeys: survey.Misplaced.Keys(),
		runIDs: map[string]string{}, full: map[string]bool{}, touched: map[string]bool{}, written: map[key]bool{}, unreleased: map[key]resolution{},
	}
}

// run adds what it does to result.
func (p *pass) run(ctx context.Context, result *Result) (err error) {
	p.result = result
	if err := p.inspect(append([]string{p.shard}, p.owners...)); err != nil {
		return err
	}
	if p.staging, err = transfer.Stage(ctx, p.plan(p.shard, p.owners, p.accepts), stagedSuffix); err != nil {
		return err
	}
	staged, err := p.copyAll(ctx)
	if p.staging.Close(); err != nil {
		p.cleanUp(ctx, staged)
		return err
	}
	return p.secure(ctx, p.shard, false) // Or the deleted keys could come back.
}

func (p *pass) accepts(owner string) bool {
	if p.full[owner] {
		p.obstacle = fmt.Errorf("shard %q lacks the memory for its keys that lie on %q; raise its maxmemory", owner, p.shard)
	}
	return !p.full[owner]
}

// inspect notes the shards' processes, and which of them are full.
func (p *pass) inspect(shards []string) error {
	for _, shard := range shards {
		reply, err := p.servers.do(shard, "INFO", "server", "memory")
		if err != nil {
			return err
		}
		info := resp.InfoFields(reply.String())
		if p.runIDs[shard] == "" {
			p.runIDs[shard] = info["run_id"]
		}
		limit := info.Number("maxmemory")
		used := info.Number("used_memory")
		p.full[shard] = limit > 0 && limit-used < minFreeBytes && !p.AllowEviction
	}
	return nil
}

// copyAll returns the keys that may still be staged, if it fails.
func (p *pass) copyAll(ctx context.Context) ([]transfer.Staged, error) {
	for earlierBytes := p.result.Bytes; ; {
		batch, err := p.staging.Next()
		last := err == io.EOF //nolint:errorlint // A lost link may wrap it.
		if err == nil || last {
			err = p.publish(batch)
		}
		if err != nil {
			return batch, err
		}
		sent := p.staging.SentBytes()
		p.result.Bytes = earlierBytes + sent
		if last || len(p.unreleased) >= maxUnreleasedKeys || sent-p.releasedBytes >= maxUnreleasedBytes {
			p.releasedBytes, err = sent, p.release(ctx)
		}
		p.Progress(state.Progress{Stage: "copying", Keys: p.result.Rehomed + p.result.Dropped + int64(len(p.unreleased)), TotalKeys: p.totalKeys, Bytes: p.result.Bytes})
		if err != nil || last {
			return nil, err
		}
	}
}

func (p *pass) byOwner(batch []transfer.Staged) map[string][]key {
	keys := map[string][]key{}
	for _, staged := range batch {
		owner := p.owners[staged.Target]
		keys[owner] = append(keys[owner], key{staged.Database, staged.Name})
	}
	return keys
}

// followWrites notes what a script, or a client of the shard's own, has done to misplaced keys.
func (p *pass) followWrites(except map[key]resolution) error {
	isMisplaced := Test(p.Record, p.shard)
	return p.staging.Writes(func(database int, name []byte) {
		if !isMisplaced(name) {
			return
		}
		k := key{database, string(name)}
		if _, excepted := except[k]; !excepted {
			p.written[k] = true
		}
	})
}

// isCurrent reports whether the snapshot has a key as it is now.
func (p *pass) isCurrent(k key) bool {
	if p.written[k] {
		p.obstacle = fmt.Errorf("the misplaced key %.*q on shard %q keeps being written there, as by a script that does not declare it",
			maxExampleBytes, k.name, p.shard)
	}
	return !p.written[k]
}

func (p *pass) publish(batch []transfer.Staged) error {
	if err := p.followWrites(nil); err != nil {
		return err
	}
	byOwner := p.byOwner(batch)
	for owner, keys := range byOwner {
		if err := p.publishOn(owner, keys); err != nil {
			return err
		}
	}
	return p.inspect(slices.Collect(maps.Keys(byOwner)))
}

func (p *pass) publishOn(owner string, keys []key) error {
	var current, unused, taken []key
	for _, k := range keys {
		if p.isCurrent(k) {
			current = append(current, k)
		} else {
			unused = append(unused, k)
		}
	}
	p.touched[owner] = true
	replies, err := p.servers.each(owner, current, func(name string) []string { return []string{"RENAMENX", name + stagedSuffix, name} })
	for i, reply := range replies {
		switch refusal := refusalOf(owner, "RENAMENX", reply); {
		case refusal != nil && strings.Contains(reply.String(), "no such key"): // It has expired.
		case refusal != nil:
			return refusal
		case reply.Int == 1:
			p.unreleased[current[i]] = rehomed
		default:
			taken = append(taken, current[i])
		}
	}
	if err == nil {
		_, err = p.servers.all(owner, slices.Concat(unused, taken), stagedSuffix, "UNLINK")
	}
	if err != nil {
		return err
	}
	same, different, err := p.servers.split(taken, p.shard, owner)
	for _, k := range same {
		p.unreleased[k] = rehomed
	}
	for _, k := range different {
		if p.Drop {
			p.unreleased[k] = dropped
		} else {
			p.conflicts.Add(k.database, []byte(k.name))
		}
	}
	return err
}

// release deletes the misplaced keys that their owners have.
func (p *pass) release(ctx context.Context) error {
	owners := slices.Collect(maps.Keys(p.touched))
	if err := parallel.Try(owners, maxScans, func(_ int, owner string) error { return p.secure(ctx, owner, true) }); err != nil {
		return err
	}
	for keys := range slices.Chunk(slices.Collect(maps.Keys(p.unreleased)), maxPipelined) {
		if err := p.releaseTogether(keys); err != nil {
			return err
		}
	}
	clear(p.touched)
	clear(p.unreleased)
	return nil
}

func (p *pass) releaseTogether(keys []key) error {
	if err := p.followWrites(nil); err != nil {
		return err
	}
	keys = slices.DeleteFunc(keys, func(k key) bool { return !p.isCurrent(k) })
	if _, err := p.servers.all(p.shard, keys, "", "UNLINK"); err != nil {
		return err
	}
	deleted := map[key]resolution{}
	for _, k := range keys {
		if deleted[k] = p.unreleased[k]; deleted[k] == dropped {
			p.result.Dropped++
		} else {
			p.result.Rehomed++
		}
	}
	return p.followWrites(deleted)
}

func (p *pass) secure(ctx context.Context, shard string, isOwner bool) error {
	runID, err := p.Secure(ctx, shard, isOwner)
	if err == nil && runID != p.runIDs[shard] {
		return fmt.Errorf("shard %q has restarted meanwhile; run it again", shard)
	}
	return err
}

// cleanUp deletes staged keys if it can. Otherwise the next run does.
func (p *pass) cleanUp(ctx context.Context, staged []transfer.Staged) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	servers := p.connect(ctx)
	for owner, keys := range p.byOwner(staged) {
		_, _ = servers.all(owner, keys, stagedSuffix, "UNLINK")
	}
}
