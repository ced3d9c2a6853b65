// Package ledger is what a transaction across shards leaves on them while it runs, and the rule
// by which anybody can finish it from that. It has no I/O.
//
// A transaction takes two rounds. The first gives each shard its part as an intent, and changes no
// key. The second has each shard apply its part and replace the intent by a mark, in one MULTI.
// The first mark is the commit: no shard gets the second round before all have their intent.
//
// A part is applied only where its intent still lies, so a record that is lost can never
// lead to applying a part twice.
package ledger

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"

	"keyway/internal/shard/fence"
)

const version = 1

// Record is an intent or a mark.
//
// It is kept as a function library, which unlike a key is not flushed, evicted, counted or
// moved. A full server takes no library, so there it is a field of the hash [Key].
type Record struct {
	Version int `json:"version"`
	// Proxy began the transaction.
	Proxy string `json:"proxy"`
	// A slot serves one transaction after another, each with a higher serial, and has one record on each shard.
	Slot   string `json:"slot"`
	Serial uint64 `json:"serial"`
	// Applied tells a mark from an intent.
	Applied bool `json:"applied,omitempty"`
	// Shards all get a record.
	Shards []string `json:"shards"`
	// Database is the one in which the part begins, as clients number it.
	Database int `json:"database,omitempty"`
	// Part is an intent's commands, encoded.
	Part []byte `json:"part,omitempty"`
	// A transaction whose later commands depend on its earlier writes goes in steps, a serial each.
	// Rest are its commands after this step. Redo are those from this step on, unless it is the first.
	Rest []byte `json:"rest,omitempty"`
	Redo []byte `json:"redo,omitempty"`
	// Source makes it no transaction's record. It is the code of a script, to which a [Header] may refer.
	Source []byte `json:"source,omitempty"`
}

// Key is the hash that holds a full server's records, by slot, and each [Entry] of a script. It is in the pool's first database.
const Key = fence.LedgerKey

// Mark returns what replaces an intent.
func (r Record) Mark() Record {
	r.Applied, r.Part, r.Redo = true, nil, nil
	return r
}

// Library names a slot's library. Pools that share a server have different first databases.
func Library(firstDatabase int, slot string) string {
	return fence.TransactionPrefix + strconv.Itoa(firstDatabase) + "_" + slot
}

// Questions are the two commands that fetch the records of the slots that match a pattern, in the pool's first database.
// The second gives those of every slot.
func Questions(firstDatabase int, slots string) [][]string {
	return [][]string{{"FUNCTION", "LIST", "WITHCODE", "LIBRARYNAME", Library(firstDatabase, slots)}, {"HVALS", Key}}
}

const comment = "\n--"

// Encode fills an empty buffer with the record as a library's code: one idle function, and a comment. The hash holds the same text.
func (r Record) Encode(code *bytes.Buffer, firstDatabase int) []byte {
	name := Library(firstDatabase, r.Slot)
	code.WriteString("#!lua name=" + name + "\nredis.register_function('" + name + "', function() end)" + comment)
	r.Version = version
	_ = json.NewEncoder(code).Encode(r) // No field can fail, and JSON has no line break within.
	return code.Bytes()
}

// Decode undoes [Record.Encode].
func Decode(code []byte) (r Record, err error) {
	_, text, _ := bytes.Cut(code, []byte(comment))
	if err := json.Unmarshal(text, &r); err != nil {
		return r, fmt.Errorf("a transaction's record is corrupt: %w", err)
	}
	if r.Version != version {
		return r, fmt.Errorf("a transaction's record has version %d, and this release reads %d; run the keyway that wrote it", r.Version, version)
	}
	return r, nil
}

// After reports whether a record was written later than another of its slot.
func (r Record) After(other Record) bool {
	return r.Serial > other.Serial || r.Serial == other.Serial && r.Applied && !other.Applied
}
