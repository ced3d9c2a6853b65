package proxy

import (
	"slices"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// putBack returns what a pop took for a client that has gone.
func (t *task) putBack(s *shard, cmd call, reply []byte) {
	popped, _ := resp.Decode(reply)
	if len(popped.Elements) < 2 {
		return
	}
	key, taken := popped.Elements[0].String(), popped.Elements[1:]
	var words []string
	switch cmd.spec.Name {
	case "blpop":
		words = []string{"LPUSH", key, taken[0].String()}
	case "brpop":
		words = []string{"RPUSH", key, taken[0].String()}
	case "blmpop":
		words = []string{"RPUSH", key}
		if keys := t.keyIndexes(cmd); command.Is(cmd.args[keys[len(keys)-1]+1], "left") {
			words[0] = "LPUSH"
		}
		for _, element := range slices.Backward(taken[0].Elements) {
			words = append(words, element.String())
		}
	case "bzpopmin", "bzpopmax":
		words = []string{"ZADD", key, "NX", taken[1].String(), taken[0].String()}
	case "bzmpop":
		words = []string{"ZADD", key, "NX"}
		for _, pair := range taken[0].Elements {
			words = append(words, pair.Elements[1].String(), pair.Elements[0].String())
		}
	default: // The element is still in another list, or among a group's pending entries.
		return
	}
	if err := t.call(s, words...).Err(); err != nil {
		t.pool.logger.Error("lost what was popped for a client that hung up", "key", key, "error", err)
	}
}
