package transfer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"keyway/internal/redis/resp"
)

const (
	// A source is asked for at most so many dirty keys at a time, and for no more once
	// they take maxRecopyBytes of its memory.
	maxRecopyKeys  = 256
	maxRecopyBytes = 4 << 20
	// A stream above maxRecopyBytes, or any key above maxDumpBytes, is taken from a new
	// snapshot, since DUMP would block its source. Snapshots are too slow for a key
	// that keeps turning dirty, which is common for a list and rare for a stream.
	maxDumpBytes = 64 << 20
)

// recopyToTheEnd copies until no key is dirty. In a merge from a source that is still
// written to, that would never be; so it ends once every earlier write has arrived.
func (f *follower) recopyToTheEnd(ctx context.Context) error {
	keys := f.dirty
	if f.transfer.plan.Merge {
		keys = maps.Clone(f.dirty)
		f.owed = keys
		defer func() { f.owed = nil }()
	}
	for len(keys) > 0 {
		if err := f.recopy(ctx, keys); err != nil {
			return err
		}
	}
	return nil
}

// recopy tries once to copy some dirty keys. Others may be dirty by its end.
func (f *follower) recopy(ctx context.Context, dirty map[keyID]dirtyState) error {
	var large []keyID
	for keys := range slices.Chunk(slices.Collect(maps.Keys(dirty)), maxRecopyKeys) {
		batches, tooLarge, err := f.weigh(keys)
		if err != nil {
			return err
		}
		large = append(large, tooLarge...)
		for _, batch := range batches {
			if err := f.recopyByDump(ctx, batch); err != nil {
				return err
			}
		}
	}
	if len(large) == 0 {
		return nil
	}
	return f.recopyBySnapshot(ctx, large)
}

// question is a command about a key.
type question struct {
	key  keyID
	args []string
}

// askAbout returns a reply for each question. ask may find any database selected.
func askAbout(ask func(...[]string) ([]resp.Value, error), questions []question) ([]resp.Value, error) {
	if len(questions) == 0 {
		return nil, nil
	}
	var commands [][]string
	positions := make([]int, len(questions))
	for i, q := range questions {
		if i == 0 || q.key.database != questions[i-1].key.database {
			commands = append(commands, []string{"SELECT", strconv.Itoa(q.key.database)})
		}
		positions[i], commands = len(commands), append(commands, q.args)
	}
	replies, err := ask(commands...)
	if err != nil {
		return nil, err
	}
	answers := make([]resp.Value, len(questions))
	for i, position := range positions {
		answers[i] = replies[position]
	}
	return answers, nil
}

// weigh sorts keys into batches for DUMP, and those that are too large for it.
func (f *follower) weigh(keys []keyID) (batches [][]keyID, large []keyID, err error) {
	var questions []question
	for _, key := range keys {
		questions = append(questions, question{key, []string{"MEMORY", "USAGE", key.name}}, question{key, []string{"TYPE", key.name}})
	}
	answers, err := askAbout(f.source.ask, questions)
	if err != nil {
		return nil, nil, err
	}
	var batchBytes int64
	for i, key := range keys {
		sizeBytes, isStream := answers[2*i].Int, answers[2*i+1].String() == "stream"
		if sizeBytes > maxDumpBytes || isStream && sizeBytes > maxRecopyBytes {
			large = append(large, key)
			continue
		}
		if len(batches) == 0 || batchBytes > maxRecopyBytes {
			batches, batchBytes = append(batches, nil), 0
		}
		batches[len(batches)-1], batchBytes = append(batches[len(batches)-1], key), batchBytes+sizeBytes
	}
	return batches, large, nil
}

// recopyByDump reads keys between two readings of the source's offset, and writes
// those that the stream did not change between the two. MULTI would make that one
// offset, but a full Redis 7 refuses it, and a node of a cluster for keys of several slots.
func (f *follower) recopyByDump(ctx context.Context, keys []keyID) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	offsetQuestion := []string{"INFO", "replication"}
	questions := []question{{keys[0], offsetQuestion}}
	for _, key := range keys {
		questions = append(questions, question{key, []string{"DUMP", key.name}}, question{key, []string{"PEXPIRETIME", key.name}})
	}
	last := keys[len(keys)-1]
	answers, err := askAbout(f.source.ask, append(questions, question{last, offsetQuestion}, question{last, []string{"TIME"}}))
	if err != nil {
		return err
	}
	values, after, now := answers[1:], answers[len(answers)-2], parseTime(answers[len(answers)-1].Raw)
	f.beginRecopy(keys)
	if err := f.reachOffsetIn(ctx, answers[0]); err != nil {
		return err
	}
	f.rewritten = map[keyID]bool{}
	defer func() { f.rewritten = nil }()
	if err := f.reachOffsetIn(ctx, after); err != nil {
		return err
	}
	for i, key := range keys {
		if f.rewritten[key] || f.postpones(key) {
			continue
		}
		if err := f.replace(key, values[2*i], values[2*i+1], now); err != nil {
			return err
		}
		f.clean(key)
	}
	return f.settle()
}

func (f *follower) reachOffsetIn(ctx context.Context, replication resp.Value) error {
	offset, err := f.source.offsetIn(replication)
	if err != nil {
		return err
	}
	return f.reach(ctx, offset)
}

func (f *follower) replace(key keyID, dump, deadline resp.Value, now moment) error {
	const missing = -2
	err := dump.Err()
	// ASK is how a node of a cluster says that a key has left it.
	if dump.Null || deadline.Int == missing || err != nil && strings.HasPrefix(dump.String(), "ASK ") {
		return f.remove(key, now)
	}
	if err != nil {
		return fmt.Errorf("source %v cannot serialize %.80q: %w", f.source.Server, key.name, err)
	}
	l, err := f.linkFor(key)
	if err != nil {
		return err
	}
	return f.copyPayload(l, []byte(key.name), moment(max(deadline.Int, 0)), dump.Text)
}

// remove deletes the copy of a key that the source was found to lack at now.
func (f *follower) remove(key keyID, now moment) error {
	expired := f.deadlinesOf(key.database)[key.name].key.passedAt(now)
	delete(f.deadlinesOf(key.database), key.name)
	f.unreplicated.forget(key)
	// A copy expires by itself, unless a client of the target has prolonged it.
	if f.transfer.plan.Merge && (!f.brought.remove(key) || expired) {
		return nil
	}
	l, err := f.linkFor(key)
	if err != nil {
		return err
	}
	l.command(sent{}, "UNLINK", key.name)
	return l.flushIfFull()
}

func (f *follower) linkFor(key keyID) (*link, error) {
	return f.link(f.route(key.database, []byte(key.name)), key.database)
}
