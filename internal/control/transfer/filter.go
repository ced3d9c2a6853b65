package transfer

import (
	"fmt"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

// write is a command from the stream.
type write struct {
	spec *command.Spec
	args [][]byte
	keys []routedKey
}

type routedKey struct {
	name   []byte
	index  int
	access command.Access
	target int
}

// filter decides what one command of the stream means for the targets.
func (f *follower) filter(args [][]byte) error {
	spec, err := f.resolve(args)
	if err != nil {
		return err
	}
	if !spec.HasKeys() {
		return f.filterKeyless(spec, args)
	}
	w := &f.write
	if err := f.describe(w, f.database, spec, args); err != nil {
		return err
	}
	if !f.isExpiry(w) {
		f.writes.Add(1)
	}
	f.noteExposure(w)
	switch spec.Name {
	case "move":
		f.markDirty(f.database, args[1])
		f.markDirty(parseNumber(args[2]), args[1])
		return nil
	case "copy":
		if index := find(args[3:], "db"); index >= 0 {
			f.markDirty(parseNumber(args[3+index+1]), args[2])
			return nil
		}
	}
	if !slices.ContainsFunc(w.keys, func(k routedKey) bool { return k.target != Stays && k.access.Writes() }) {
		return nil
	}
	if f.transfer.plan.Merge {
		f.markWritten(f.database, w)
		return nil
	}
	switch spec.Name {
	case "del", "unlink":
		return f.replayEach(w, "UNLINK", 0)
	case "mset", "msetnx":
		return f.replayEach(w, "SET", 1)
	case "sort", "restore", "restore-asking":
		// SORT reads keys that it does not name, and a payload hides its deadlines.
		f.markWritten(f.database, w)
		return nil
	case "xadd", "xtrim":
		w.args = withoutLimit(args)
	}
	return f.replay(w)
}

// filterKeyless drops what is not data, PUBLISH for one. MULTI and EXEC go too:
// nobody reads a target yet, and no offset that a source reports lies between them.
func (f *follower) filterKeyless(spec *command.Spec, args [][]byte) error {
	databases, wiped := f.transfer.plan.Databases, false
	switch spec.Name {
	case "select":
		f.database = parseNumber(args[1])
	case "function|load", "function|delete", "function|flush", "function|restore":
		if !fence.ChangesOwnLibrary(args) {
			f.librariesChanged = true
			f.writes.Add(1)
		}
	case "flushall":
		wiped = true
	case "flushdb":
		wiped = includes(databases, f.database)
	case "swapdb":
		wiped = includes(databases, parseNumber(args[1])) || includes(databases, parseNumber(args[2]))
	}
	if wiped {
		return restart(fmt.Errorf("source %v ran %s", f.source.Server, spec.Title()))
	}
	return nil
}

func parseNumber(digits []byte) int {
	number, _ := resp.ParseInt(digits)
	return int(number)
}

// resolve asks the source about a command that the table lacks, such as a module's.
func (f *follower) resolve(args [][]byte) (*command.Spec, error) {
	if spec, err := command.Resolve(args); err == nil {
		return spec, nil
	}
	if spec := f.foreign[string(args[0])]; spec != nil {
		return spec, nil
	}
	replies, err := f.source.ask([]string{"COMMAND", "INFO", string(args[0])})
	if err != nil {
		return nil, err
	}
	if entries := replies[0].Elements; len(entries) == 1 && command.Lookup(args[0]) == nil {
		if spec := command.FromInfo(entries[0]); spec != nil && spec.HasKeys() {
			f.foreign[string(args[0])] = spec
			return spec, nil
		}
	}
	return nil, fmt.Errorf("source %v replicated %.40q, whose keys are unknown", f.source.Server, args[0])
}

func (f *follower) describe(w *write, database int, spec *command.Spec, args [][]byte) error {
	if spec.ID == command.Other && spec.Flags.Has(command.MovableKeys) {
		return fmt.Errorf("source %v replicated %.40q, whose keys have no fixed positions", f.source.Server, args[0])
	}
	w.spec, w.args, w.keys = spec, args, w.keys[:0]
	for index, access := range spec.Keys(args) {
		w.keys = append(w.keys, routedKey{args[index], index, access, f.route(database, args[index])})
	}
	return nil
}

// replay sends a write to the target that has all of its keys, if one does.
func (f *follower) replay(w *write) error {
	target := w.keys[0].target
	if slices.ContainsFunc(w.keys, func(k routedKey) bool { return k.target != target || f.isDirty(f.database, k.name) }) {
		f.markWritten(f.database, w)
		return nil
	}
	l, err := f.link(target, f.database)
	if err != nil {
		return err
	}
	deadline := f.deadlinesOf(f.database).follow(w)
	l.begin(sent{replayed: true, shared: len(w.keys) > 1, deadline: deadline}, len(w.args)).bytes(w.args...)
	return l.flushIfFull()
}

// replayEach replays a command key by key, where its effect on a key depends on
// nothing but the values that follow that key.
func (f *follower) replayEach(w *write, name string, values int) error {
	for _, k := range w.keys {
		if k.target == Stays {
			continue
		}
		l, err := f.link(k.target, f.database)
		if err != nil {
			return err
		}
		f.noteRewritten(f.database, k.name)
		delete(f.deadlinesOf(f.database), string(k.name))
		l.begin(sent{replayed: true}, 2+values).text(name).bytes(w.args[k.index : k.index+1+values]...)
		if err := l.flushIfFull(); err != nil {
			return err
		}
	}
	return nil
}

// withoutLimit drops LIMIT from an XADD or XTRIM. A source replicates "~ n LIMIT m"
// as "= n LIMIT m", which only a replica accepts, and then ignores.
func withoutLimit(args [][]byte) [][]byte {
	for i := 2; i+1 < len(args); i++ {
		switch {
		case is(args[i], "limit"):
			return slices.Delete(args, i, i+2)
		case is(args[i], "maxlen"), is(args[i], "minid"):
			if i++; is(args[i], "=") {
				i++
			}
		case len(args[i]) > 0 && '0' <= args[i][0] && args[i][0] <= '9':
			return args // the entry's ID, after which come its fields
		}
	}
	return args
}
