package ledger

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"keyway/internal/redis/resp"
)

const entryVersion = "1"

var errCorruptEntry = errors.New("an entry of a script's log is corrupt")

// Entry is one write of a run: a script that a proxy evaluates, or a transaction that has one. It is a field of the
// hash [Key] on the write's shard, stored in the same atomic step. A script does the same again if it is given the
// same replies, so whoever has all the entries can go on where the run has stopped.
type Entry struct {
	// Proxy began the run. Its entries are numbered from 1, and the run is over once the first is gone.
	Proxy, Run string
	Index      int
	// Check is a hash of the command that has made the write.
	Check uint64
	// Claimed are the hashes of the keys that have been claimed since the previous entry. 0 stands for all.
	Claimed []uint64
	// Stops are the scripts that have failed since the previous entry.
	Stops []Stop
	// Reads are the replies since the previous entry. Those of the first begin with the [Header].
	Reads [][]byte
	// Result is the write's. It is left out of [Entry.Encode], for the shard to append.
	Result []byte
}

// Stop says after how many calls the script at a step of a transaction has failed. A replay
// could not tell by itself if the cause was SCRIPT KILL, or a limit of time or memory.
type Stop struct{ Step, Calls uint32 }

// Field names the entry in the hash.
func (e Entry) Field() string { return e.Run + "." + strconv.Itoa(e.Index) }

const fixedWords = 7

// Encode returns the entry as an array of strings.
func (e Entry) Encode() []byte {
	var claimed, stops []byte
	for _, hash := range e.Claimed {
		claimed = binary.BigEndian.AppendUint64(claimed, hash)
	}
	for _, stop := range e.Stops {
		stops = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(stops, stop.Step), stop.Calls)
	}
	encoded := resp.AppendArrayHeader(nil, fixedWords+len(e.Reads))
	encoded = resp.AppendStrings(encoded, entryVersion, e.Proxy, e.Run, strconv.Itoa(e.Index), strconv.FormatUint(e.Check, 16), string(claimed), string(stops))
	for _, read := range e.Reads {
		encoded = resp.AppendBulk(encoded, read)
	}
	return encoded
}

// IsEntry tells an [Entry] in the hash from a [Record].
func IsEntry(stored []byte) bool { return len(stored) > 0 && resp.Kind(stored[0]) == resp.KindArray }

// DecodeEntry takes what a shard has stored.
func DecodeEntry(stored []byte) (Entry, error) {
	words, result, err := decodeWords(stored, fixedWords)
	if err != nil {
		return Entry{}, err
	}
	if version := string(words[0]); version != entryVersion {
		return Entry{}, fmt.Errorf("a script's log has version %.20q, and this release reads %s; run the keyway that wrote it", version, entryVersion)
	}
	index, indexErr := strconv.Atoi(string(words[3]))
	check, checkErr := strconv.ParseUint(string(words[4]), 16, 64)
	if indexErr != nil || checkErr != nil {
		return Entry{}, errCorruptEntry
	}
	e := Entry{Proxy: string(words[1]), Run: string(words[2]), Index: index, Check: check, Reads: words[fixedWords:], Result: result}
	for claimed := words[5]; len(claimed) >= 8; claimed = claimed[8:] {
		e.Claimed = append(e.Claimed, binary.BigEndian.Uint64(claimed))
	}
	for stops := words[6]; len(stops) >= 8; stops = stops[8:] {
		e.Stops = append(e.Stops, Stop{binary.BigEndian.Uint32(stops), binary.BigEndian.Uint32(stops[4:])})
	}
	return e, nil
}

func decodeWords(encoded []byte, least int) (words [][]byte, rest []byte, err error) {
	size, err := new(resp.ReplyFramer).Frame(encoded)
	if err != nil || size == 0 {
		return nil, nil, errCorruptEntry
	}
	array, err := resp.Decode(encoded[:size])
	if err != nil || len(array.Elements) < least {
		return nil, nil, errCorruptEntry
	}
	for _, word := range array.Elements {
		words = append(words, word.Text)
	}
	return words, encoded[size:], nil
}

// Header is all that it takes to begin a run again.
type Header struct {
	// Pool and User are the client's, whose rules hold for the rest of the run too.
	Pool string `json:"pool"`
	User string `json:"user"`
	// Database is the first, as clients number it, and Databases bounds those that the transaction may select.
	Database  int    `json:"database"`
	Databases int    `json:"databases"`
	Seed      uint32 `json:"seed"`
	// Widens says that the run may come upon keys that it has not claimed.
	Widens bool `json:"widens"`
	// Scripts has for each command the index of its code among the Sources, or -1 if it is no script.
	Scripts []int `json:"scripts"`
	// Slots names, for each source that is left empty, the [Record] that has it.
	Slots    []string `json:"slots"`
	Commands []byte   `json:"-"`
	Sources  []string `json:"-"`
}

// Encode keeps the long texts out of the JSON.
func (h Header) Encode() []byte {
	fields, _ := json.Marshal(h) // No field can fail.
	encoded := resp.AppendBulk(resp.AppendBulk(resp.AppendArrayHeader(nil, 2+len(h.Sources)), fields), h.Commands)
	return resp.AppendStrings(encoded, h.Sources...)
}

// DecodeHeader undoes [Header.Encode].
func DecodeHeader(encoded []byte) (h Header, err error) {
	words, _, err := decodeWords(encoded, 2)
	if err != nil || json.Unmarshal(words[0], &h) != nil {
		return h, errCorruptEntry
	}
	h.Commands = words[1]
	for _, source := range words[2:] {
		h.Sources = append(h.Sources, string(source))
	}
	return h, nil
}
