package hashcmd

import (
	"slices"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/hash"
)

// This file is how commands reach a hash, and so where its fields expire.
//
// A command that uses a hash deletes a few of its fields that are due, and a timer deletes
// the rest. Meanwhile readers pass over them, as they do on a replica. A writer also
// deletes those that it names: a replica keeps due fields until it hears of that, and
// would otherwise come to another result.

// fieldsPerExpiry bounds how many due fields are deleted in one go.
const fieldsPerExpiry = 128

// hashDraft is a hash that has been opened for change.
type hashDraft struct {
	hash.Fields
	draft keyspace.Draft[keyspace.Value]
}

func (h *hashDraft) commit(event string, changes int) {
	h.draft.Value = h.Value()
	h.draft.CommitChanges(keyspace.Hash.Event(event), changes)
}

func fieldsOf(c *commands.Context, value keyspace.Value) (hash.Fields, error) {
	nowMillis := c.Keyspace.NowMillis
	if c.Keyspace.Expiry == keyspace.ExpiryIgnored {
		nowMillis = 0
	}
	return hash.Of(value, nowMillis, c.Settings.Hash)
}

// Peek returns the hash at key, which is empty if there is none, and changes nothing.
func Peek(c *commands.Context, key []byte) (h hash.Fields, entry *keyspace.Entry, err error) {
	var value keyspace.Value
	if entry = c.DB.Read(key); entry != nil {
		value = c.DB.Value(entry)
	}
	h, err = fieldsOf(c, value)
	return h, entry, err
}

func readHash(c *commands.Context, key []byte) (hash.Fields, error) {
	h, entry, err := Peek(c, key)
	if h.HasDue() && c.Keyspace.Expiry == keyspace.ExpiryDeletes {
		expireSomeFields(c, entry)
	}
	return h, err
}

// openHash opens the hash at key for a command that names every stride-th of named.
func openHash(c *commands.Context, key []byte, named [][]byte, stride int) (h hashDraft, err error) {
	h.draft = keyspace.OpenAny[hash.Hash](c.DB, key)
	if h.Fields, err = fieldsOf(c, h.draft.Value); h.HasDue() {
		due := h.Due(fieldsPerExpiry)
		for group := range slices.Chunk(named, stride) {
			if h.IsDue(group[0]) {
				due = append(due, group[0])
			}
		}
		deleteExpired(c, key, &h, due)
	}
	return h, err
}

func expireSomeFields(c *commands.Context, entry *keyspace.Entry) {
	h := hashDraft{draft: c.DB.OpenEntry(entry)}
	h.Fields, _ = hash.Of(h.draft.Value, c.Keyspace.NowMillis, c.Settings.Hash) // Only hashes have such parts.
	deleteExpired(c, entry.Key(), &h, h.Due(fieldsPerExpiry))
}

func deleteExpired(c *commands.Context, key []byte, h *hashDraft, due [][]byte) {
	due = slices.DeleteFunc(due, func(field []byte) bool { return !h.Delete(field) })
	c.Keyspace.Stats.ExpiredFields += int64(len(due))
	h.commit("hexpired", 0)
	c.Effects.AddUnasked(c.DB.Index(), "HDEL", slices.Insert(due, 0, key)...)
}

// ExpireDueFields deletes some fields that are due, and reports whether there were any.
// It selects each database in turn.
func ExpireDueFields(c *commands.Context) bool {
	for index := range c.Keyspace.Databases() {
		c.DB = c.Keyspace.DB(index)
		if entry := c.DB.EntryWithExpiredPart(); entry != nil {
			expireSomeFields(c, entry)
			return true
		}
	}
	return false
}

// readingHash is [commands.Reading] for a hash.
func readingHash(answer func(c *commands.Context, h hash.Fields, args [][]byte)) commands.Handler {
	return func(c *commands.Context, args [][]byte) error {
		h, err := readHash(c, args[1])
		if err == nil {
			answer(c, h, args)
		}
		return err
	}
}
