// Package fence keeps a proxy that has missed a change of ownership away from
// the shards. Each shard records a number for each pool, and the two sides act in
// opposite orders, so that one of them must see the other:
//
//	controller: Raise the number, then kill the late proxy's connections by name
//	proxy:      name a new connection, then Read the number before using it
//
// The number is the name of a FUNCTION library, which unlike a key is not flushed,
// evicted or counted. Raising adds a library before it deletes the lower ones, so
// a late call can never lower the number.
package fence

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"keyway/internal/resp"
)

const (
	libraryPrefix = "keyway_fence_"
	clientPrefix  = "keyway:"
)

// ReaderName marks a connection on which Keyway only looks at a shard. It needs no
// fence, and a move does not take it for an application's.
const ReaderName = "keyway-reader"

// QuietChannel is one whose messages no proxy passes on. Publishing there gives a
// connection a write of its own for WAIT to wait for.
const QuietChannel = "__keyway__:wait"

// ClientName is how the names of a proxy's connections start. The proxy's id has
// no slash; one and a serial number may follow.
func ClientName(proxy string) string { return clientPrefix + proxy }

// ProxyOf returns the id of the proxy that gave a connection its name.
func ProxyOf(clientName string) (proxy string, ok bool) {
	proxy, ok = strings.CutPrefix(clientName, clientPrefix)
	proxy, _, _ = strings.Cut(proxy, "/")
	return proxy, ok
}

// IsLibrary reports whether a library with this name is a fence.
func IsLibrary(name string) bool { return strings.HasPrefix(name, libraryPrefix) }

// IsSource is [IsLibrary] for a library's code.
func IsSource(code string) bool { return strings.HasPrefix(code, "#!lua name="+libraryPrefix) }

// poolPrefix hashes the pool's name, since a library's has only letters and digits.
func poolPrefix(pool string) string {
	return fmt.Sprintf("%s%016x_", libraryPrefix, xxhash.Sum64String(pool))
}

func libraryName(pool string, number uint64) string {
	return poolPrefix(pool) + strconv.FormatUint(number, 10)
}

// Raise makes the server's number for the pool at least number.
func Raise(server *resp.Client, pool string, number uint64) error {
	name := libraryName(pool, number)
	code := fmt.Sprintf("#!lua name=%s\nredis.register_function{function_name='%[1]s', callback=function() return %d end, flags={'no-writes'}}", name, number)
	if _, err := server.Do("FUNCTION", "LOAD", "REPLACE", code); err != nil {
		return fmt.Errorf("recording the fence with FUNCTION LOAD: %w", err)
	}
	numbers, err := list(server, pool)
	if err != nil {
		return err
	}
	for _, lower := range numbers[:max(len(numbers)-1, 0)] {
		// A refusal means that somebody else has deleted it first.
		if reply, err := server.Do("FUNCTION", "DELETE", libraryName(pool, lower)); err != nil && reply.Err() == nil {
			return err
		}
	}
	return nil
}

// Read returns the server's number for the pool. A server without functions has none.
func Read(server *resp.Client, pool string) (number uint64, found bool, err error) {
	numbers, err := list(server, pool)
	refusal, _ := errors.AsType[resp.ServerError](err)
	if strings.HasPrefix(string(refusal), "ERR unknown") || strings.HasPrefix(string(refusal), "NOPERM") {
		return 0, false, nil
	}
	if len(numbers) == 0 {
		return 0, false, err
	}
	return numbers[len(numbers)-1], true, nil
}

// list returns the pool's numbers in ascending order.
func list(server *resp.Client, pool string) (numbers []uint64, err error) {
	libraries, err := server.Do("FUNCTION", "LIST", "LIBRARYNAME", poolPrefix(pool)+"*")
	if err != nil {
		return nil, fmt.Errorf("reading the fence with FUNCTION LIST: %w", err)
	}
	for _, library := range libraries.Elements {
		name, _ := library.Field("library_name")
		if number, err := strconv.ParseUint(strings.TrimPrefix(name.String(), poolPrefix(pool)), 10, 64); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, nil
}
