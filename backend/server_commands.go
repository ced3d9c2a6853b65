package backend

import (
	"math"
	"strconv"
	"time"

	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

func serverCommands() handlers {
	return handlers{
		"dbsize":    dbSize,
		"flushdb":   flushDB,
		"flushall":  flushAll,
		"swapdb":    swapDB,
		"time":      serverTime,
		"info":      serverInfo,
		"monitor":   monitor,
		"lolwut":    lolwut,
		"readonly":  refuseCluster,
		"readwrite": refuseCluster,
		"asking":    refuseCluster,

		"module|list":     listModules,
		"cluster|help":    refuseCluster,
		"cluster|info":    refuseCluster,
		"cluster|keyslot": refuseCluster,
		"cluster|myid":    refuseCluster,
		"cluster|nodes":   refuseCluster,
		"cluster|shards":  refuseCluster,
		"cluster|slots":   refuseCluster,
	}
}

func dbSize(c *client, _ [][]byte) error {
	c.Reply.Int(c.DB.Len())
	return nil
}

func flushDB(c *client, args [][]byte) error {
	if !parse.IsFlushMode(args[1:]) {
		return command.ErrSyntax
	}
	c.DB.Flush()
	c.Reply.OK()
	return nil
}

func flushAll(c *client, args [][]byte) error {
	if !parse.IsFlushMode(args[1:]) {
		return command.ErrSyntax
	}
	c.Keyspace.Flush()
	c.Reply.OK()
	return nil
}

func swapDB(c *client, args [][]byte) error {
	first, err := parse.Between(args[1], math.MinInt32, math.MaxInt32)
	if err != nil {
		return resp.ServerError("ERR invalid first DB index")
	}
	second, err := parse.Between(args[2], math.MinInt32, math.MaxInt32)
	if err != nil {
		return resp.ServerError("ERR invalid second DB index")
	}
	space := c.Keyspace
	if min(first, second) < 0 || max(first, second) >= space.Databases() {
		return command.ErrNoSuchDatabase
	}
	space.Swap(space.DB(first), space.DB(second))
	c.Reply.OK()
	return nil
}

func serverTime(c *client, _ [][]byte) error {
	now := c.server.clock.Unix()
	if c.caller != nil {
		now = c.server.scripts.run.frozenTime
	}
	c.Reply.Strings(strconv.Itoa(int(now/time.Second)), strconv.Itoa(int(now%time.Second/time.Microsecond)))
	return nil
}

func lolwut(c *client, _ [][]byte) error {
	c.Reply.Verbatim("Keyway, answering as Redis ver. " + redisVersion + "\n")
	return nil
}

// listModules has none to list: Bloom filters are built in.
func listModules(c *client, _ [][]byte) error {
	c.Reply.Array(0)
	return nil
}

func refuseCluster(*client, [][]byte) error {
	return command.ErrNoCluster
}
