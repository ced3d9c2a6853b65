package backend

import (
	"math"
	"strconv"
	"time"

	"keyway/internal/command"
	"keyway/internal/resp"
)

func serverCommands() family {
	return family{
		"dbsize":    dbSize,
		"flushdb":   flushDB,
		"flushall":  flushAll,
		"swapdb":    swapDB,
		"time":      tellTime,
		"info":      info,
		"monitor":   monitor,
		"lolwut":    lolwut,
		"readonly":  refuseCluster,
		"readwrite": refuseCluster,
		"asking":    refuseCluster,

		"cluster|info":    refuseCluster,
		"cluster|keyslot": refuseCluster,
		"cluster|myid":    refuseCluster,
		"cluster|nodes":   refuseCluster,
		"cluster|shards":  refuseCluster,
		"cluster|slots":   refuseCluster,
	}
}

func dbSize(c *client, _ [][]byte) error {
	c.reply.Int(c.db.Len())
	return nil
}

func flushDB(c *client, args [][]byte) error {
	if !isFlushMode(args[1:]) {
		return errSyntax
	}
	c.db.Flush()
	c.reply.OK()
	return nil
}

func flushAll(c *client, args [][]byte) error {
	if !isFlushMode(args[1:]) {
		return errSyntax
	}
	c.server.flushDatabases()
	c.reply.OK()
	return nil
}

func swapDB(c *client, args [][]byte) error {
	first, err := parseBetween(args[1], math.MinInt32, math.MaxInt32)
	if err != nil {
		return resp.ServerError("ERR invalid first DB index")
	}
	second, err := parseBetween(args[2], math.MinInt32, math.MaxInt32)
	if err != nil {
		return resp.ServerError("ERR invalid second DB index")
	}
	space := c.server.keyspace
	if min(first, second) < 0 || max(first, second) >= space.Databases() {
		return command.ErrNoSuchDatabase
	}
	space.Swap(space.DB(first), space.DB(second))
	c.reply.OK()
	return nil
}

func tellTime(c *client, _ [][]byte) error {
	now := c.server.clock.unix()
	if c.caller != nil {
		now = c.server.scripts.run.frozenTime
	}
	c.reply.Strings(strconv.Itoa(int(now/time.Second)), strconv.Itoa(int(now%time.Second/time.Microsecond)))
	return nil
}

func lolwut(c *client, _ [][]byte) error {
	c.reply.Verbatim("Keyway, answering as Redis ver. " + redisVersion + "\n")
	return nil
}

func refuseCluster(*client, [][]byte) error {
	return command.ErrNoCluster
}
