package test

import (
	"fmt"
	"strconv"
	"testing"

	"keyway/internal/testkit"
)

func TestAMoveKeepsTheWritesThatRedisDoesNotReplicate(t *testing.T) {
	t.Parallel()
	const keys = 40
	source, target := testkit.StartRedis8(t), testkit.StartRedis8(t)
	k := startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}]", source.Addr))
	c := k.dial()
	for i := range keys {
		stream := fmt.Sprint("stream", i)
		c.Do("XADD", stream, "1-1", "f", "v")
		c.Expect(ok, "XGROUP", "CREATE", stream, "g", "0")
		c.Do("XREADGROUP", "GROUP", "g", "ann", "STREAMS", stream, ">")
		c.Expect(":1\r\n", "VADD", fmt.Sprint("vectors", i), "VALUES", "2", "1", "0", "e", "SETATTR", `{"round":0}`)
	}

	// Each round checks the one before, so a write that the cut-over undid would show.
	moving := testkit.Start(t, k.operator("shard", "add", "b", target.Addr))
	for round, ended := 1, false; !ended; round++ {
		ended = moving.Exited()
		for i := range keys {
			stream, vectors := fmt.Sprint("stream", i), fmt.Sprint("vectors", i)
			count, attributes := c.Do("XPENDING", stream, "g", "-", "+", "1").Elements[0].Elements[3].Int, c.Do("VGETATTR", vectors, "e").String()
			if count != int64(round) || attributes != fmt.Sprintf(`{"round":%d}`, round-1) {
				t.Fatalf("in round %d, %s has counted %d deliveries and %s has %s", round, stream, count, vectors, attributes)
			}
			c.Do("XREADGROUP", "GROUP", "g", "ann", "STREAMS", stream, "0")
			c.Expect(":0\r\n", "VADD", vectors, "VALUES", "2", "1", strconv.Itoa(round), "e", "SETATTR", fmt.Sprintf(`{"round":%d}`, round))
		}
	}
	if t.Log(moving.Output()); moving.ExitCode(t) != 0 || keysOn(t, target.Addr) == 0 {
		t.Error("nothing has moved")
	}
}
