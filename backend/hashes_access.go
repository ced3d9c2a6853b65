package backend

import (
	"slices"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/hash"
)

// This file is how commands reach a hash, and so where its fields expire.
//
// Whoever meets a hash deletes a few of its fields that are due, and upkeep deletes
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

func (s *Server) fieldsOf(value keyspace.Value) (hash.Fields, error) {
	nowMillis := s.keyspace.NowMillis
	if s.keyspace.Expiry == keyspace.ExpiryIgnored {
		nowMillis = 0
	}
	return hash.Of(value, nowMillis, s.settings.Hash)
}

// peekHash returns the hash at key, which is empty if there is none, and changes nothing.
func (c *client) peekHash(key []byte) (h hash.Fields, entry *keyspace.Entry, err error) {
	var value keyspace.Value
	if entry = c.db.Read(key); entry != nil {
		value = entry.Value()
	}
	h, err = c.server.fieldsOf(value)
	return h, entry, err
}

func (c *client) readHash(key []byte) (hash.Fields, error) {
	h, entry, err := c.peekHash(key)
	if h.HasDue() && c.server.keyspace.Expiry == keyspace.ExpiryDeletes {
		c.server.expireSomeFields(c.db, entry)
	}
	return h, err
}

// openHash opens the hash at key for a command that names every stride-th of named.
func (c *client) openHash(key []byte, named [][]byte, stride int) (h hashDraft, err error) {
	h.draft = keyspace.OpenAny(c.db, key)
	if h.Fields, err = c.server.fieldsOf(h.draft.Value); h.HasDue() {
		due := h.Due(fieldsPerExpiry)
		for group := range slices.Chunk(named, stride) {
			if h.IsDue(group[0]) {
				due = append(due, group[0])
			}
		}
		c.server.expireFields(c.db, key, &h, due)
	}
	return h, err
}

func (s *Server) expireSomeFields(db *keyspace.DB, entry *keyspace.Entry) {
	h := hashDraft{draft: db.Amend(entry)}
	h.Fields, _ = hash.Of(h.draft.Value, s.keyspace.NowMillis, s.settings.Hash) // Only hashes age.
	s.expireFields(db, entry.Key(), &h, h.Due(fieldsPerExpiry))
}

func (s *Server) expireFields(db *keyspace.DB, key []byte, h *hashDraft, due [][]byte) {
	due = slices.DeleteFunc(due, func(field []byte) bool { return !h.Delete(field) })
	s.keyspace.Stats.ExpiredFields += int64(len(due))
	h.commit("hexpired", 0)
	s.propagate(db, "HDEL", slices.Insert(due, 0, key)...)
}

// expireDueFields deletes some fields that are due, and reports whether there were any.
func (s *Server) expireDueFields() bool {
	for index := range s.keyspace.Databases() {
		db := s.keyspace.DB(index)
		if entry := db.Aged(); entry != nil {
			s.expireSomeFields(db, entry)
			return true
		}
	}
	return false
}

// readingHash is [reading] for a hash.
func readingHash(answer func(c *client, h hash.Fields, args [][]byte)) handler {
	return func(c *client, args [][]byte) error {
		h, err := c.readHash(args[1])
		if err == nil {
			answer(c, h, args)
		}
		return err
	}
}
