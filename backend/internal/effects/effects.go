// Package effects collects what one command, transaction or script has done, as
// commands that do the same anywhere and at any time, and encodes them for an
// append-only file or a replica.
package effects

import (
	"strconv"

	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
)

// Targets is a set of destinations, which a script may narrow with redis.set_repl.
type Targets = script.Targets

// maxKeptBytes bounds the storage that outlives a unit.
const maxKeptBytes = 1 << 20

// Unit is commands that must be applied all or none. The zero value is empty.
type Unit struct {
	encoded  []byte
	commands []effect
}

type effect struct {
	db      int
	targets Targets
	end     int // in Unit.encoded
}

func (u *Unit) add(db int, targets Targets, name []byte, args [][]byte) {
	encoded := resp.AppendBulk(resp.AppendArrayHeader(u.encoded, 1+len(args)), name)
	for _, arg := range args {
		encoded = resp.AppendBulk(encoded, arg)
	}
	u.encoded, u.commands = encoded, append(u.commands, effect{db, targets, len(encoded)})
}

func (u *Unit) reset() {
	if cap(u.encoded) > maxKeptBytes {
		*u = Unit{}
	}
	u.encoded, u.commands = u.encoded[:0], u.commands[:0]
}

// Selection is the database that a stream's reader has selected. The zero value is
// for a reader that may have selected any.
type Selection struct {
	db      int
	isKnown bool
}

// Emit passes the commands for one target to write, in pieces. Several commands
// are wrapped in MULTI and EXEC.
func (u *Unit) Emit(target Targets, selection *Selection, write func([]byte)) {
	count := 0
	for _, c := range u.commands {
		if c.targets&target != 0 {
			count++
		}
	}
	isWrapped, isFirst, start := count > 1, true, 0
	for _, c := range u.commands {
		if c.targets&target != 0 {
			if wanted := (Selection{c.db, true}); *selection != wanted {
				write(resp.AppendCommand(nil, "SELECT", strconv.Itoa(c.db)))
				*selection = wanted
			}
			if isWrapped && isFirst {
				write([]byte("*1\r\n$5\r\nMULTI\r\n"))
			}
			write(u.encoded[start:c.end])
			isFirst = false
		}
		start = c.end
	}
	if isWrapped {
		write([]byte("*1\r\n$4\r\nEXEC\r\n"))
	}
}
