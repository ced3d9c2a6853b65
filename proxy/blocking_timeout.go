package proxy

import (
	"math"
	"strconv"
	"time"

	"keyway/internal/command"
)

// forever stands for a blocking command's timeout of 0.
const forever = 100 * 365 * 24 * time.Hour

// timeoutIndex returns the position of a blocking command's timeout, or 0.
func timeoutIndex(cmd call) int {
	switch {
	case cmd.spec.ID == command.Other:
		return 0
	case cmd.spec.Group == "stream":
		return command.StreamOptions(cmd.args).Block
	case cmd.spec.Flags.Has(command.MovableKeys): // BLMPOP and BZMPOP
		return 1
	}
	return len(cmd.args) - 1
}

func timeoutUnit(cmd call) time.Duration {
	if cmd.spec.Group == "stream" {
		return time.Millisecond
	}
	return time.Second
}

// blockingTimeout need not refuse a bad timeout: the shard does, at the first try.
func blockingTimeout(cmd call) time.Duration {
	return parseTimeout(cmd.args[timeoutIndex(cmd)], timeoutUnit(cmd))
}

func replaceTimeout(cmd call, timeout time.Duration) (words []string) {
	words = cmd.words()
	units := float64(timeout.Truncate(time.Millisecond)) / float64(timeoutUnit(cmd))
	words[timeoutIndex(cmd)] = strconv.FormatFloat(units, 'f', -1, 64)
	return words
}

func parseTimeout(text []byte, unit time.Duration) time.Duration {
	count, _ := strconv.ParseFloat(string(text), 64)
	if timeout := math.Ceil(count * float64(unit)); timeout > 0 && timeout < float64(forever) {
		return time.Duration(timeout)
	}
	return forever
}
