package stringcmd

import (
	"math"
	"slices"
	"strconv"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/internal/redis/command"
	"keyway/internal/redis/hyperloglog"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

// openSketch returns a draft of the string at key, and its bytes as a sketch.
func openSketch(c *commands.Context, key []byte) (keyspace.Draft[*keyspace.Buffer], *hyperloglog.Sketch, error) {
	draft, err := keyspace.Open[keyspace.Buffer](c.DB, key)
	if err != nil {
		return draft, nil, err
	}
	if !draft.Exists() {
		draft.Value.Bytes = hyperloglog.New()
	}
	_, err = hyperloglog.Parse(draft.Value.Bytes)
	return draft, (*hyperloglog.Sketch)(&draft.Value.Bytes), err
}

func pfAdd(c *commands.Context, args [][]byte) error {
	draft, sketch, err := openSketch(c, args[1])
	if err != nil {
		return err
	}
	changes := 0
	if !draft.Exists() {
		changes++
	}
	for rest := args[2:]; len(rest) > 0 && err == nil; rest = rest[1:] {
		var raised bool
		if raised, err = sketch.Add(rest[0], int(c.Settings.MaxSparseHLLBytes)); raised {
			changes++
		}
	}
	switch {
	case changes > 0 && err != nil: // As in Redis, elements before the corrupt part stay.
		draft.CommitChanges(keyspace.Unwatched.Event(""), 0)
		c.PropagateAs("SET", args[1], draft.Value.Bytes, []byte("KEEPTTL"))
	case changes > 0:
		sketch.ForgetCount()
		draft.CommitChanges(keyspace.String.Event("pfadd"), changes)
	}
	c.Reply.Flag(changes > 0)
	return err
}

func pfCount(c *commands.Context, args [][]byte) error {
	if len(args) > 2 {
		union, err := unionOfSketches(c, args[1:])
		if err == nil {
			c.Reply.Int64(union.Count())
		}
		return err
	}
	stored, found, err := c.DB.ReadString(args[1])
	if err != nil || !found {
		c.Reply.Int(0)
		return err
	}
	sketch, err := hyperloglog.Parse(stored)
	if err != nil {
		return err
	}
	count, isCached := sketch.CachedCount()
	if !isCached {
		count, err = recountSketch(c, args[1])
	}
	c.Reply.Int64(count)
	return err
}

// recountSketch caches the count inside the string, which GET and WATCH can see.
func recountSketch(c *commands.Context, key []byte) (int64, error) {
	draft, sketch, err := openSketch(c, key)
	if err != nil {
		return 0, err
	}
	count, err := sketch.Recount()
	if err == nil {
		draft.Commit(keyspace.Event{})
	}
	return count, err
}

func unionOfSketches(c *commands.Context, keys [][]byte) (*hyperloglog.Union, error) {
	union := new(hyperloglog.Union)
	for _, key := range keys {
		stored, found, err := c.DB.ReadString(key)
		if found && err == nil {
			err = union.Merge(stored)
		}
		if err != nil {
			return nil, err
		}
	}
	return union, nil
}

func pfMerge(c *commands.Context, args [][]byte) error {
	union, err := unionOfSketches(c, args[1:])
	if err != nil {
		return err
	}
	draft, sketch, err := openSketch(c, args[1])
	if err != nil {
		return err
	}
	if err := sketch.Absorb(union, int(c.Settings.MaxSparseHLLBytes)); err != nil {
		return err
	}
	draft.Commit(keyspace.String.Event("pfadd"))
	c.Reply.OK()
	return nil
}

func pfDebug(c *commands.Context, args [][]byte) error {
	draft, sketch, err := openSketch(c, args[2])
	if err != nil {
		return err
	}
	wasDense := sketch.IsDense()
	switch action := args[1]; {
	case !draft.Exists():
		return resp.ServerError("ERR The specified key does not exist")
	case command.Is(action, "encoding") && wasDense:
		c.Reply.Status("dense")
	case command.Is(action, "encoding"):
		c.Reply.Status("sparse")
	case command.Is(action, "decode") && wasDense:
		return resp.ServerError("ERR HLL encoding is not sparse")
	case command.Is(action, "decode"):
		c.Reply.String(sketch.DescribeRuns())
	case command.Is(action, "todense"):
		err = sketch.MakeDense()
		c.Reply.Flag(!wasDense)
	case command.Is(action, "getreg"):
		if err = sketch.MakeDense(); err == nil {
			err = replyWithRegisters(c, *sketch)
		}
	default:
		return reply.Errorf("ERR Unknown PFDEBUG subcommand '%s'", command.Echoed(action))
	}
	if sketch.IsDense() != wasDense {
		draft.Commit(keyspace.Unwatched.Event(""))
	}
	return err
}

func replyWithRegisters(c *commands.Context, sketch hyperloglog.Sketch) error {
	var union hyperloglog.Union
	err := union.Merge(sketch)
	c.Reply.Array(hyperloglog.RegisterCount)
	for _, value := range union.Registers() {
		c.Reply.Int(int(value))
	}
	return err
}

// pfSelfTest checks that the two encodings agree, and that they estimate well.
func pfSelfTest(c *commands.Context, _ [][]byte) error {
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
	c.Reply.OK()
	return nil
}
