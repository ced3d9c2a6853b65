// Package fence keeps a proxy that has missed a change of ownership away from
// the shards. Each shard records a number for each pool, and the two sides act in
// opposite orders, so that one of them must see the other:
//
//	controller: Raise the number, then kill the late proxy's connections by name
//	proxy:      name a new connection, then Read the number before using it
//
// The number is the name of a FUNCTION library, which unlike a key is not flushed,
// evicted or counted. Raising adds a library before it deletes the lower ones, so
// a late call can never lower the number. A server's [Label] is kept the same way.
package fence

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"keyway/hotkey"
	"keyway/internal/redis/resp"
)

const (
	libraryPrefix = "keyway_fence_"
	clientPrefix  = "keyway:"
)

// TransactionPrefix starts the names of the libraries that hold the records of transactions across shards.
const TransactionPrefix = "keyway_transaction_"

// ScriptPrefix starts the names of those that hold the sources of clients' scripts.
const ScriptPrefix = "keyway_script_"

// ReservedPrefix starts the names of the keys and channels that a proxy makes up.
const ReservedPrefix = "__keyway__:"

// IsReserved reports whether a key on a shard is Keyway's own: a hot key's copy, a transaction's temporary
// key, or the hash of records. It belongs to the server that has it, and is never listed, moved or saved.
func IsReserved(key []byte) bool {
	return bytes.HasPrefix(key, []byte(ReservedPrefix)) || hotkey.IsCopy(key)
}

// ReaderName marks a connection on which Keyway only looks at a shard. It needs no
// fence, and a move does not take it for an application's.
const ReaderName = "keyway-reader"

// QuietChannel is one whose messages no proxy passes on. Publishing there gives a
// connection a write of its own for WAIT to wait for.
const QuietChannel = ReservedPrefix + "wait"

// ClientName is how the names of a proxy's connections start. The proxy's id has
// no slash; numbers may follow, each after one.
func ClientName(proxy string) string { return clientPrefix + proxy }

// ProxyOf returns the id of the proxy that gave a connection its name.
func ProxyOf(clientName string) (proxy string, ok bool) {
	proxy, ok = strings.CutPrefix(clientName, clientPrefix)
	proxy, _, _ = strings.Cut(proxy, "/")
	return proxy, ok
}

// IsLibrary reports whether a library with this name is Keyway's own: a fence, a label or a transaction's record.
func IsLibrary(name string) bool {
	return strings.HasPrefix(name, libraryPrefix) || strings.HasPrefix(name, TransactionPrefix) || strings.HasPrefix(name, ScriptPrefix)
}

// IsSource is [IsLibrary] for a library's code.
func IsSource(code string) bool {
	name, found := strings.CutPrefix(code, "#!lua name=")
	return found && IsLibrary(name)
}

// ChangesOwnLibrary reports whether a FUNCTION command loads or deletes one of Keyway's libraries.
func ChangesOwnLibrary(args [][]byte) bool {
	last := args[len(args)-1]
	start := string(last[:min(len(last), 64)]) // A transaction's record may be long.
	return IsSource(start) || IsLibrary(start)
}

// poolPrefix hashes the pool's name, since a library's has only letters and digits.
func poolPrefix(pool string) string {
	return fmt.Sprintf("%s%016x_", libraryPrefix, xxhash.Sum64String(pool))
}

func libraryName(prefix string, number uint64) string {
	return prefix + strconv.FormatUint(number, 10)
}

func fenceSource(name string, number uint64) string {
	return fmt.Sprintf("#!lua name=%s\nredis.register_function{function_name='%[1]s', callback=function() return %d end, flags={'no-writes'}}", name, number)
}

// Raise makes the server's number for the pool at least number.
func Raise(server *resp.Client, pool string, number uint64) error {
	return raise(server, poolPrefix(pool), number)
}

func raise(server *resp.Client, prefix string, number uint64) error {
	if err := load(server, fenceSource(libraryName(prefix, number), number)); err != nil {
		return fmt.Errorf("recording the fence with FUNCTION LOAD: %w", err)
	}
	marks, err := Inspect(server)
	if err != nil {
		return err
	}
	numbers := marks.numbers(prefix)
	for _, lower := range numbers[:max(len(numbers)-1, 0)] {
		if err := remove(server, libraryName(prefix, lower)); err != nil {
			return err
		}
	}
	return nil
}

// Check says why [Raise] would fail on a server, and leaves its libraries as they are.
func Check(server *resp.Client) error {
	if _, _, err := list(server); err != nil {
		return err
	}
	// A library without a function gets past the rules on access and memory, and no further.
	err := load(server, "#!lua name="+libraryPrefix+"check\n")
	if err == nil || resp.RefusalSays(err, "No functions registered") {
		return nil
	}
	return fmt.Errorf("it would refuse the fence, which is recorded with FUNCTION LOAD: %w", err)
}

// Read returns the server's number for the pool. A server without functions has none.
func Read(server *resp.Client, pool string) (number uint64, found bool, err error) {
	marks, err := Inspect(server)
	if errors.Is(err, ErrDenied) {
		return 0, false, nil
	}
	number, found = marks.Fence(pool)
	return number, found, err
}

// Marks are the fences and labels on one server.
type Marks struct {
	// Labels has the newest label of each pool.
	Labels []Label

	libraries []string
	// scripted is the claimant that was asked about, if a script evicts it.
	scripted string
	// superseded are the labels that a newer one has replaced, and that are yet to be deleted.
	superseded []Label
}

// Inspect reads a server's marks.
func Inspect(server *resp.Client) (Marks, error) {
	libraries, _, err := list(server)
	return marksOf(libraries), err
}

func marksOf(libraries []resp.Value) (marks Marks) {
	for _, library := range libraries {
		name, _ := library.Field("library_name")
		marks.libraries = append(marks.libraries, name.String())
		if label, ok := parseLabel(library); ok {
			marks.add(label)
		}
	}
	return marks
}

// Fence returns the number for a pool.
func (m Marks) Fence(pool string) (number uint64, found bool) { return m.highest(poolPrefix(pool)) }

func (m Marks) highest(prefix string) (number uint64, found bool) {
	numbers := m.numbers(prefix)
	if len(numbers) == 0 {
		return 0, false
	}
	return numbers[len(numbers)-1], true
}

// HasOtherFence reports whether some pool has a number here that is none of these.
func (m Marks) HasOtherFence(pools []string) bool {
	return slices.ContainsFunc(m.libraries, func(library string) bool {
		return !strings.HasPrefix(library, labelPrefix) && !strings.HasPrefix(library, evictionPrefix) &&
			!slices.ContainsFunc(pools, func(pool string) bool { return strings.HasPrefix(library, poolPrefix(pool)) })
	})
}

// numbers are those that follow a prefix, in ascending order.
func (m Marks) numbers(prefix string) (numbers []uint64) {
	for _, name := range m.libraries {
		if number, err := strconv.ParseUint(strings.TrimPrefix(name, prefix), 10, 64); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}
