package fence

import (
	"crypto/rand"
	"fmt"

	"keyway/internal/redis/resp"
)

// joinsInfix names a pool's second number, which rises when a replica begins to join an in-sync
// set. It shuts out the proxies that would answer a write without that replica. The first number
// would do that too, but also says that keys may have moved.
const joinsInfix = "joins"

// RaiseJoins is [Raise] for the number of joins.
func RaiseJoins(server *resp.Client, pool string, number uint64) error {
	return raise(server, poolPrefix(pool)+joinsInfix, number)
}

// Joins returns the number of joins for a pool.
func (m Marks) Joins(pool string) (number uint64, found bool) {
	return m.highest(poolPrefix(pool) + joinsInfix)
}

// NewCheckpointChannel returns a shard channel that nobody else uses. No pattern matches one of those.
func NewCheckpointChannel() string { return fmt.Sprint("__keyway__:sync:", rand.Text()) }
