package stampede

import (
	"math/rand/v2"
	"slices"
	"strconv"

	"keyway/hotkey"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/pool"
)

// Jitter lengthens the time to live that a command gives a protected key by a random
// part, so that keys which were set together do not expire together. A time that
// is absolute, or that a shard would refuse or treat as deletion, is left alone.
func Jitter(protections []hotkey.Protection, cmd *call.Call) *call.Call {
	unit, index, inMilliseconds := timeToLive(cmd)
	if index == 0 {
		return cmd
	}
	fraction := hotkey.ProtectionFor(protections, cmd.Args[1]).TTLJitter
	given, valid := resp.ParseInt(cmd.Args[index])
	if fraction == 0 || !valid || given <= 0 || given > int64(pool.Forever.Seconds()) {
		return cmd
	}
	words := cmd.Words()
	if inMilliseconds != "" {
		words[unit], given = inMilliseconds, given*1000
	}
	words[index] = strconv.FormatInt(given+rand.Int64N(int64(float64(given)*fraction)+1), 10)
	return call.New(words...)
}

// timeToLive finds a command's relative expiry. If that is in seconds, the
// argument at unit says so, and inMilliseconds is the word to put there.
func timeToLive(cmd *call.Call) (unit, index int, inMilliseconds string) {
	switch name := cmd.Spec.Name; name {
	case "setex", "expire":
		return 0, 2, "p" + name
	case "psetex", "pexpire":
		return 0, 2, ""
	case "set", "getex":
		first := -cmd.Spec.Arity
		isUnit := func(arg []byte) bool { return command.Is(arg, "ex") || command.Is(arg, "px") }
		unit = first + slices.IndexFunc(cmd.Args[first:], isUnit)
		switch {
		case unit < first || unit+1 == len(cmd.Args) || slices.ContainsFunc(cmd.Args[unit+1:], isUnit):
		case command.Is(cmd.Args[unit], "ex"):
			return unit, unit + 1, "PX"
		default:
			return unit, unit + 1, ""
		}
	}
	return 0, 0, ""
}
