package backend

import (
	"math"
	"slices"
	"strconv"

	"keyway/backend/internal/keyspace"
	"keyway/internal/command"
	"keyway/internal/hyperloglog"
	"keyway/internal/redis/reply"
	"keyway/internal/resp"
)

func hyperLogLogCommands() family {
	return family{
		"pfadd":      pfAdd,
		"pfcount":    pfCount,
		"pfmerge":    pfMerge,
		"pfdebug":    pfDebug,
		"pfselftest": pfSelfTest,
	}
}

// openSketch returns a draft of the string at key, and its bytes as a sketch.
func (c *client) openSketch(key []byte) (keyspace.Draft[*keyspace.Buffer], *hyperloglog.Sketch, error) {
	draft, err := keyspace.Open[keyspace.Buffer](c.db, key)
	if err != nil {
		return draft, nil, err
	}
	if !draft.Exists() {
		draft.Value.Bytes = hyperloglog.New()
	}
	_, err = hyperloglog.Parse(draft.Value.Bytes)
	return draft, (*hyperloglog.Sketch)(&draft.Value.Bytes), err
}

func pfAdd(c *client, args [][]byte) error {
	draft, sketch, err := c.openSketch(args[1])
	if err != nil {
		return err
	}
	changes := 0
	if !draft.Exists() {
		changes++
	}
	for rest := args[2:]; len(rest) > 0 && err == nil; rest = rest[1:] {
		var raised bool
		if raised, err = sketch.Add(rest[0], int(c.server.settings.MaxSparseHLLBytes)); raised {
			changes++
		}
	}
	switch {
	case changes > 0 && err != nil: // As in Redis, elements before the corrupt part stay.
		draft.CommitChanges(keyspace.Unwatched.Event(""), 0)
		c.propagateAs("SET", args[1], draft.Value.Bytes, []byte("KEEPTTL"))
	case changes > 0:
		sketch.ForgetCount()
		draft.CommitChanges(keyspace.String.Event("pfadd"), changes)
	}
	c.reply.Flag(changes > 0)
	return err
}

func pfCount(c *client, args [][]byte) error {
	if len(args) > 2 {
		union, err := c.unionOfSketches(args[1:])
		if err == nil {
			c.reply.Int64(union.Count())
		}
		return err
	}
	stored, found, err := c.db.ReadString(args[1])
	if err != nil || !found {
		c.reply.Int(0)
		return err
	}
	sketch, err := hyperloglog.Parse(stored)
	if err != nil {
		return err
	}
	count, isCached := sketch.CachedCount()
	if !isCached {
		count, err = c.recountSketch(args[1])
	}
	c.reply.Int64(count)
	return err
}

// recountSketch caches the count inside the string, which GET and WATCH can see.
func (c *client) recountSketch(key []byte) (int64, error) {
	draft, sketch, err := c.openSketch(key)
	if err != nil {
		return 0, err
	}
	count, err := sketch.Recount()
	if err == nil {
		draft.Commit(keyspace.Event{})
	}
	return count, err
}

func (c *client) unionOfSketches(keys [][]byte) (*hyperloglog.Union, error) {
	union := new(hyperloglog.Union)
	for _, key := range keys {
		stored, found, err := c.db.ReadString(key)
		if found && err == nil {
			err = union.Merge(stored)
		}
		if err != nil {
			return nil, err
		}
	}
	return union, nil
}

func pfMerge(c *client, args [][]byte) error {
	union, err := c.unionOfSketches(args[1:])
	if err != nil {
		return err
	}
	draft, sketch, err := c.openSketch(args[1])
	if err != nil {
		return err
	}
	if err := sketch.Absorb(union, int(c.server.settings.MaxSparseHLLBytes)); err != nil {
		return err
	}
	draft.Commit(keyspace.String.Event("pfadd"))
	c.reply.OK()
	return nil
}

func pfDebug(c *client, args [][]byte) error {
	draft, sketch, err := c.openSketch(args[2])
	if err != nil {
		return err
	}
	wasDense := sketch.IsDense()
	switch action := args[1]; {
	case !draft.Exists():
		return resp.ServerError("ERR The specified key does not exist")
	case is(action, "encoding") && wasDense:
		c.reply.Status("dense")
	case is(action, "encoding"):
		c.reply.Status("sparse")
	case is(action, "decode") && wasDense:
		return resp.ServerError("ERR HLL encoding is not sparse")
	case is(action, "decode"):
		c.reply.String(sketch.DescribeRuns())
	case is(action, "todense"):
		err = sketch.MakeDense()
		c.reply.Flag(!wasDense)
	case is(action, "getreg"):
		if err = sketch.MakeDense(); err == nil {
			err = c.replyWithRegisters(*sketch)
		}
	default:
		return reply.Errorf("ERR Unknown PFDEBUG subcommand '%s'", command.Echoed(action))
	}
	if sketch.IsDense() != wasDense {
		draft.Commit(keyspace.Unwatched.Event(""))
	}
	return err
}

func (c *client) replyWithRegisters(sketch hyperloglog.Sketch) error {
	var union hyperloglog.Union
	err := union.Merge(sketch)
	c.reply.Array(hyperloglog.RegisterCount)
	for _, value := range union.Registers() {
		c.reply.Int(int(value))
	}
	return err
}

// pfSelfTest checks that the two encodings agree, and that they estimate well.
func pfSelfTest(c *client, _ [][]byte) error {
	const elements, tolerance = 1000, 0.05
	var sketches [2]hyperloglog.Sketch
	for i, maxSparseBytes := range []int{0, math.MaxInt} {
		sketches[i] = hyperloglog.New()
		for element := range elements {
			if _, err := sketches[i].Add([]byte(strconv.Itoa(element)), maxSparseBytes); err != nil {
				return err
			}
		}
		if count, err := sketches[i].Recount(); err != nil || math.Abs(float64(count)/elements-1) > tolerance {
			return reply.Errorf("ERR TESTFAILED %d elements are counted as %d", elements, count)
		}
	}
	if sketches[1].MakeDense() != nil || !slices.Equal(sketches[0], sketches[1]) {
		return resp.ServerError("ERR TESTFAILED dense/sparse disagree")
	}
	c.reply.OK()
	return nil
}
