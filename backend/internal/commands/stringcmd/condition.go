package stringcmd

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"

	"github.com/zeebo/xxh3"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// condition makes SET or DELEX depend on the value that a key has.
type condition struct {
	test    valueTest
	operand []byte
}

type valueTest uint8

const (
	always valueTest = iota
	ifEqual
	ifDifferent
	ifDigestEqual
	ifDigestDifferent
)

func (t valueTest) keyword() string {
	return [...]string{ifEqual: "ifeq", ifDifferent: "ifne", ifDigestEqual: "ifdeq", ifDigestDifferent: "ifdne"}[t]
}

// take consumes a condition, unless one of another kind came before.
func (w *condition) take(o *parse.Options) bool {
	for test := ifEqual; test <= ifDigestDifferent; test++ {
		if (w.test == always || w.test == test) && o.With(test.keyword(), 1) {
			w.test, w.operand = test, o.Next()
			return true
		}
	}
	return false
}

// holdsFor takes a missing key as different from any value.
func (w *condition) holdsFor(entry *keyspace.Entry) (bool, error) {
	wantsEqual := w.test == ifEqual || w.test == ifDigestEqual
	if entry == nil {
		return !wantsEqual, nil
	}
	switch value, err := entry.Bytes(); {
	case err != nil:
		return false, err
	case w.test == ifEqual || w.test == ifDifferent:
		return bytes.Equal(value, w.operand) == wantsEqual, nil
	case len(w.operand) != digestDigits:
		return false, resp.ServerError("ERR must be exactly 16 hexadecimal characters")
	default:
		return command.IsName(w.operand, digestOf(value)) == wantsEqual, nil
	}
}

const digestDigits = 16

// digestOf returns the 64-bit XXH3 of a value, which clients also compute by themselves.
func digestOf(value []byte) string {
	return hex.EncodeToString(binary.BigEndian.AppendUint64(nil, xxh3.Hash(value)))
}

func digest(c *commands.Context, args [][]byte) error {
	value, found, err := c.DB.ReadString(args[1])
	c.Reply.BulkOrNull([]byte(digestOf(value)), found)
	return err
}

func delEx(c *commands.Context, args [][]byte) error {
	if len(args) != 2 && len(args) != 4 {
		return command.WrongArity(c.Spec)
	}
	entry := c.DB.Edit(args[1])
	deletes, err := mayDelete(entry, args[2:])
	if deletes {
		c.DB.Delete(entry, keyspace.Generic.Event("del"))
		c.PropagateAs("DEL", args[1])
	}
	c.Reply.Flag(deletes)
	return err
}

// mayDelete looks at the key before it reads the condition, as Redis does.
func mayDelete(entry *keyspace.Entry, o parse.Options) (bool, error) {
	if entry == nil || !o.More() {
		return entry != nil, nil
	}
	if _, err := entry.Bytes(); err != nil {
		return false, resp.ServerError("ERR Key should be of string type if conditions are specified")
	}
	var when condition
	if !when.take(&o) {
		return false, resp.ServerError("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE")
	}
	return when.holdsFor(entry)
}
