package transfer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"keyway/internal/resp"
)

// maxRecopyKeys bounds the keys that a source serializes in one transaction.
const maxRecopyKeys = 256

type keyID struct {
	database int
	name     string
}

// dirt is the state of a dirty key. Two keys that keep trading values could
// soil each other for ever, each while the other is being copied. So a key that
// soils another during its copy waits for the next round, to be copied together
// with it; but only once, or one that keeps soiling new keys would never be clean.
type dirt uint8

const (
	stale dirt = iota
	spreading
	deferred
)

func (f *follower) isDirty(database int, key []byte) bool {
	_, dirty := f.dirty[keyID{database, string(key)}]
	return dirty
}

// soil marks a key dirty if it moves, and reports whether it was clean.
func (f *follower) soil(database int, key []byte) bool {
	if f.route(database, key) == Stays || f.isDirty(database, key) {
		return false
	}
	f.dirty[keyID{database, string(key)}] = stale
	f.transfer.dirtyKeys.Add(1)
	return true
}

func (f *follower) soilWritten(database int, w *write) {
	var origins []keyID
	for _, k := range w.keys {
		if len(w.keys) > 1 && f.isDirty(database, k.name) {
			origins = append(origins, keyID{database, string(k.name)})
		}
	}
	spread := false
	for _, k := range w.keys {
		spread = k.access.Writes() && f.soil(database, k.name) || spread
	}
	for _, origin := range origins {
		if spread && f.dirty[origin] == stale {
			f.dirty[origin] = spreading
		}
	}
}

// review looks again at a command that a target has run: one of its keys may
// have been found dirty since it was sent.
func (f *follower) review(database int, args [][]byte, wrong bool) {
	if !wrong && len(f.dirty) == 0 {
		return
	}
	// The command has passed both steps once already.
	var w write
	spec, _ := f.resolve(args)
	_ = f.describe(&w, database, spec, args)
	if wrong || slices.ContainsFunc(w.keys, func(k routedKey) bool { return f.isDirty(database, k.name) }) {
		f.soilWritten(database, &w)
	}
}

// recopy copies the keys that are dirty now. Others may be dirty by its end.
func (f *follower) recopy(ctx context.Context) error {
	for keys := range slices.Chunk(slices.Collect(maps.Keys(f.dirty)), maxRecopyKeys) {
		if err := f.recopyTogether(ctx, keys); err != nil {
			return err
		}
	}
	return nil
}

// recopyTogether reads keys and the source's offset in one transaction, and
// writes them at exactly that point of the stream.
func (f *follower) recopyTogether(ctx context.Context, keys []keyID) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	const commandsPerKey = 3
	commands := [][]string{{"MULTI"}}
	for _, key := range keys {
		if f.dirty[key] == spreading {
			f.dirty[key] = stale
		}
		commands = append(commands,
			[]string{"SELECT", strconv.Itoa(key.database)}, []string{"DUMP", key.name}, []string{"PEXPIRETIME", key.name})
	}
	replies, err := f.source.ask(append(commands, []string{"INFO", "replication"}, []string{"EXEC"})...)
	if err != nil {
		return err
	}
	results := replies[len(replies)-1].Elements
	if len(results) != commandsPerKey*len(keys)+1 {
		return fmt.Errorf("source %v answered EXEC with %.40q", f.source.Server, replies[len(replies)-1].Raw)
	}
	offset, err := f.source.offsetIn(results[len(results)-1])
	if err != nil {
		return err
	}
	if err := f.reach(ctx, offset); err != nil {
		return err
	}
	for i, key := range keys {
		if f.dirty[key] == spreading {
			f.dirty[key] = deferred
			continue
		}
		if err := f.replace(key, results[commandsPerKey*i+1], results[commandsPerKey*i+2]); err != nil {
			return err
		}
		delete(f.dirty, key)
		f.transfer.dirtyKeys.Add(-1)
	}
	return f.settle()
}

func (f *follower) replace(key keyID, dump, deadline resp.Value) error {
	if err := dump.Err(); err != nil {
		return fmt.Errorf("source %v cannot serialize %.80q: %w", f.source.Server, key.name, err)
	}
	name := []byte(key.name)
	l, err := f.link(f.route(key.database, name), key.database)
	if err != nil {
		return err
	}
	const missing = -2
	if dump.Null || deadline.Int == missing {
		delete(f.deadlinesOf(key.database), key.name)
		l.begin(sent{}, 2).text("UNLINK").bytes(name)
		return l.flushIfFull()
	}
	return f.copyPayload(l, name, moment(max(deadline.Int, 0)), dump.Text)
}
