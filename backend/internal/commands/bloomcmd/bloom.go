// Package bloomcmd has the commands for Bloom filters. The replies are RedisBloom's, some of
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
		"bf.insert":  bfInsert,
		"bf.exists":  bfExists,
		"bf.mexists": bfMExists,
		"bf.info":    bfInfo,
		"bf.card":    commands.Reading(commands.ReplyWithLength[*bloom.Filter]),
	}
}

// design is what a filter is made from. With an expansion of 0 it cannot grow.
type design struct {
	errorRate           float64
	capacity, expansion int
}

// defaultDesign is that of the filter that adding to a missing key makes.
func defaultDesign() *design { return &design{errorRate: 0.01, capacity: 100, expansion: 2} }

func (d *design) build(c *commands.Context, filter *bloom.Filter) error {
	const maxErrorRate = 0.25
	return filter.Reserve(min(d.errorRate, maxErrorRate), d.capacity, d.expansion, maxFilterBytes(c))
}

const errNotFound = resp.ServerError("ERR not found")

// maxFilterBytes holds a filter, whose size a client only declares, to the size
// of a string, and to what the store may hold at all.
func maxFilterBytes(c *commands.Context) int {
	if limit := c.Settings.MaxMemoryBytes; limit > 0 {
		return int(min(limit, c.Settings.MaxStringBytes))
	}
	return int(c.Settings.MaxStringBytes)
}

func bfReserve(c *commands.Context, args [][]byte) error {
	const maxArgs = 7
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
	wanted := design{errorRate, int(capacity), expansion}
	if err := wanted.build(c, draft.Value); err != nil {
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
		return defaultDesign().expansion, nil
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
	_, err := addToFilter(c, args[1], args[2:], defaultDesign())
	return err
}

func bfMAdd(c *commands.Context, args [][]byte) error {
	return addSeveral(c, args[1], args[2:], defaultDesign())
}

func bfInsert(c *commands.Context, args [][]byte) (err error) {
	o, wanted := parse.Options(args[2:]), defaultDesign()
	var mustExist, isFixed bool
	for err == nil && o.More() && !o.Flag("items") {
		switch {
		case o.Flag("nocreate"):
			mustExist = true
		case o.Flag("nonscaling"):
			isFixed = true
		case len(o) == 1: // No item can follow.
			o = nil
		default:
			err = wanted.set(o.Next(), o.Next())
		}
	}
	switch {
	case err != nil:
		return err
	case !o.More():
		return command.WrongArity(c.Spec)
	case mustExist:
		wanted = nil
	case isFixed:
		wanted.expansion = 0
	}
	return addSeveral(c, args[1], o, wanted)
}

// set takes an option of BF.INSERT.
func (d *design) set(option, value []byte) (err error) {
	switch {
	case command.IsName(option, "error"):
		var ok bool
		if d.errorRate, ok = number.ParseDouble(value); !ok || d.errorRate <= 0 || d.errorRate >= 1 {
			return resp.ServerError("Bad error rate")
		}
	case command.IsName(option, "capacity"):
		if d.capacity, err = parse.Between(value, 1, bloom.MaxCapacity); err != nil {
			return resp.ServerError("Bad capacity")
		}
	case command.IsName(option, "expansion"):
		if d.expansion, err = parse.Between(value, 0, bloom.MaxExpansion); err != nil {
			return resp.ServerError("Bad expansion")
		}
	default:
		return resp.ServerError("Unknown argument received")
	}
	return nil
}

// addSeveral is addToFilter with its answers in an array.
func addSeveral(c *commands.Context, key []byte, items [][]byte, ifMissing *design) error {
	mark := c.Reply.Mark()
	answered, err := addToFilter(c, key, items, ifMissing)
	if err == nil {
		c.Reply.ArrayAt(mark, answered)
	}
	return err
}

// addToFilter writes an answer for each item, which may be an error. It stops
// once a filter that must not grow is full. Without a design, the key must exist.
func addToFilter(c *commands.Context, key []byte, items [][]byte, ifMissing *design) (answered int, err error) {
	maxBytes := maxFilterBytes(c)
	draft, err := keyspace.Open[bloom.Filter](c.DB, key)
	switch {
	case err != nil, draft.Exists():
	case ifMissing == nil:
		err = errNotFound
	default:
		err = ifMissing.build(c, draft.Value)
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
		return errNotFound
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
