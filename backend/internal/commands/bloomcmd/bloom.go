// Package bloomcmd has the commands for Bloom filters. The replies are RedisBloom's, two of
// whose errors have no code.
package bloomcmd

import (
	"errors"
	"slices"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/bloom"
	"keyway/internal/redis/command"
	"keyway/internal/redis/number"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

// Table returns the commands.
func Table() commands.Table {
	return commands.Table{
		"bf.reserve": bfReserve,
		"bf.add":     bfAdd,
		"bf.madd":    bfMAdd,
		"bf.exists":  bfExists,
		"bf.mexists": bfMExists,
		"bf.info":    bfInfo,
		"bf.card":    commands.Reading(commands.ReplyWithLength[*bloom.Filter]),
	}
}

// The filter that adding to a missing key makes.
const (
	defaultBloomErrorRate = 0.01
	defaultBloomCapacity  = 100
	defaultBloomExpansion = 2
)

// maxFilterBytes holds a filter, whose size a client only declares, to the size
// of a string, and to what the store may hold at all.
func maxFilterBytes(c *commands.Context) int {
	if limit := c.Settings.MaxMemoryBytes; limit > 0 {
		return int(min(limit, c.Settings.MaxStringBytes))
	}
	return int(c.Settings.MaxStringBytes)
}

func bfReserve(c *commands.Context, args [][]byte) error {
	const maxArgs, maxErrorRate = 7, 0.25
	errorRate, isRate := number.ParseDouble(args[2])
	capacity, isCapacity := resp.ParseInt(args[3])
	switch {
	case len(args) > maxArgs:
		return command.WrongArity(c.Spec)
	case !isRate:
		return resp.ServerError("ERR bad error rate")
	case errorRate <= 0 || errorRate >= 1:
		return resp.ServerError("ERR error rate must be in the range (0.000000, 1.000000)")
	case !isCapacity:
		return resp.ServerError("ERR bad capacity")
	case capacity < 1 || capacity > bloom.MaxCapacity:
		return reply.Errorf("ERR capacity must be in the range [1, %d]", bloom.MaxCapacity)
	}
	expansion, err := parseExpansion(args[4:])
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[bloom.Filter](c.DB, args[1])
	if err != nil {
		return err
	}
	if draft.Exists() {
		return resp.ServerError("ERR item exists")
	}
	if err := draft.Value.Reserve(min(errorRate, maxErrorRate), int(capacity), expansion, maxFilterBytes(c)); err != nil {
		return err
	}
	draft.Commit(keyspace.Event{})
	c.Reply.OK()
	return nil
}

// parseExpansion returns 0 for a filter that must not grow. Like RedisBloom, it
// passes over words that it does not know.
func parseExpansion(args [][]byte) (int, error) {
	indexOf := func(keyword string) int {
		return slices.IndexFunc(args, func(arg []byte) bool { return command.IsName(arg, keyword) })
	}
	at, isFixed := indexOf("expansion"), indexOf("nonscaling") >= 0
	switch {
	case at < 0 && isFixed:
		return 0, nil
	case at < 0:
		return defaultBloomExpansion, nil
	case at == len(args)-1:
		return 0, resp.ServerError("ERR no expansion")
	}
	expansion, err := parse.Index(args[at+1])
	switch {
	case err != nil:
		return 0, resp.ServerError("ERR bad expansion")
	case isFixed && expansion != 0:
		return 0, resp.ServerError("Nonscaling filters cannot expand")
	case expansion < 0 || expansion > bloom.MaxExpansion:
		return 0, reply.Errorf("ERR expansion must be in the range [0, %d]", bloom.MaxExpansion)
	}
	return expansion, nil
}

func bfAdd(c *commands.Context, args [][]byte) error {
	_, err := addToFilter(c, args[1], args[2:])
	return err
}

func bfMAdd(c *commands.Context, args [][]byte) error {
	mark := c.Reply.Mark()
	answered, err := addToFilter(c, args[1], args[2:])
	if err == nil {
		c.Reply.ArrayAt(mark, answered)
	}
	return err
}

// addToFilter writes an answer for each item, which may be an error. It stops
// once a filter that must not grow is full.
func addToFilter(c *commands.Context, key []byte, items [][]byte) (answered int, err error) {
	maxBytes := maxFilterBytes(c)
	draft, err := keyspace.Open[bloom.Filter](c.DB, key)
	if err == nil && !draft.Exists() {
		err = draft.Value.Reserve(defaultBloomErrorRate, defaultBloomCapacity, defaultBloomExpansion, maxBytes)
	}
	if err != nil {
		return 0, err
	}
	before := draft.Value.Len()
	for _, item := range items {
		answered++
		added, err := draft.Value.Add(item, maxBytes)
		if err == nil {
			c.Reply.Bool(added)
			continue
		}
		c.Client.Fail(err)
		if errors.Is(err, bloom.ErrFull) {
			break
		}
	}
	if draft.Value.Len() > before {
		draft.Commit(keyspace.Event{})
	}
	return answered, nil
}

func bfExists(c *commands.Context, args [][]byte) error {
	filter, err := keyspace.Read[bloom.Filter](c.DB, args[1])
	for _, item := range args[2:] {
		c.Reply.Bool(err == nil && filter.Has(item)) // A key of another type holds no item.
	}
	return nil
}

func bfMExists(c *commands.Context, args [][]byte) error {
	c.Reply.Array(len(args) - 2)
	return bfExists(c, args)
}

type filterFact struct {
	keyword, label string
	value          int
}

func bfInfo(c *commands.Context, args [][]byte) error {
	if len(args) > 3 {
		return command.WrongArity(c.Spec)
	}
	filter, err := keyspace.Lookup[bloom.Filter](c.DB, args[1])
	if err != nil {
		return err
	}
	if filter == nil {
		return resp.ServerError("ERR not found")
	}
	facts := []filterFact{
		{"capacity", "Capacity", filter.Capacity()},
		{"size", "Size", filter.MemoryBytes()},
		{"filters", "Number of filters", filter.LayerCount()},
		{"items", "Number of items inserted", filter.Len()},
		{"expansion", "Expansion rate", filter.Expansion()},
	}
	if len(args) == 3 {
		facts = slices.DeleteFunc(facts, func(fact filterFact) bool { return !command.IsName(args[2], fact.keyword) })
	}
	if len(facts) == 0 {
		return resp.ServerError("Invalid information value")
	}
	isLabelled := len(facts) > 1 || c.Reply.Protocol == resp.RESP3
	if isLabelled {
		c.Reply.Map(len(facts))
	} else {
		c.Reply.Array(1)
	}
	for _, fact := range facts {
		if isLabelled {
			c.Reply.Status(fact.label)
		}
		if fact.keyword == "expansion" && fact.value == 0 {
			c.Reply.Null()
		} else {
			c.Reply.Int(fact.value)
		}
	}
	return nil
}
