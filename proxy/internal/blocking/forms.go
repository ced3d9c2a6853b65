package blocking

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

var (
	xread, xreadgroup  = command.Named("xread"), command.Named("xreadgroup")
	blmove, brpoplpush = command.Named("blmove"), command.Named("brpoplpush")
	blmpop, bzmpop     = command.Named("blmpop"), command.Named("bzmpop")
	bzpopmin, bzpopmax = command.Named("bzpopmin"), command.Named("bzpopmax")

	// nothing is the result of a try in vain.
	nothing = outcome.Of([]byte("*-1\r\n"))
)

// kind is what a command waits for.
type kind uint8

const (
	popsList kind = iota
	popsSortedSet
	readsGroup
	// readsStream takes nothing, so its waiters do not compete.
	readsStream
)

func kindOf(cmd *call.Call) kind {
	switch cmd.Spec {
	case xread:
		return readsStream
	case xreadgroup:
		return readsGroup
	case bzmpop, bzpopmin, bzpopmax:
		return popsSortedSet
	}
	return popsList
}

func (k kind) keyType() string { return [...]string{"list", "zset", "stream", "stream"}[k] }

func (k kind) isStream() bool { return k >= readsGroup }

func movesElement(cmd *call.Call) bool { return cmd.Spec == blmove || cmd.Spec == brpoplpush }

type streamID struct{ milliseconds, sequence uint64 }

var lastStreamID = streamID{math.MaxUint64, math.MaxUint64}

// parseStreamID returns 0-0 for what is no ID.
func parseStreamID(text string) (id streamID) {
	milliseconds, sequence, _ := strings.Cut(text, "-")
	id.milliseconds, _ = strconv.ParseUint(milliseconds, 10, 64)
	id.sequence, _ = strconv.ParseUint(sequence, 10, 64)
	return id
}

func (id streamID) before(other streamID) bool {
	return cmp.Or(cmp.Compare(id.milliseconds, other.milliseconds), cmp.Compare(id.sequence, other.sequence)) < 0
}

// want is a line that a command waits in.
type want struct {
	lineID
	after streamID
}

func wantsOf(t *task.Task, cmd *call.Call) (wanted []want) {
	keys, kind := cmd.KeyIndexes(), kindOf(cmd)
	if movesElement(cmd) {
		keys = keys[:1]
	}
	for _, index := range keys {
		key := cmd.Args[index]
		each := want{lineID: lineID{keyID: keyID{t.Pool().Home(key).Shared, t.State().Database, string(key)}, kind: kind}}
		switch kind {
		case readsGroup:
			each.group = string(cmd.Args[streamOptionsOf(cmd).group])
		case readsStream:
			each.after = parseStreamID(string(cmd.Args[index+len(keys)]))
		default:
		}
		wanted = append(wanted, each)
	}
	return wanted
}

// streamOptions are those of XREAD and XREADGROUP.
type streamOptions struct {
	group int // the position of its name
	// claims is Redis 8's CLAIM, which waits for a time to pass and not for a change.
	claims    bool
	malformed bool
	// unblocked are the words before STREAMS, without BLOCK.
	unblocked []string
}

func streamOptionsOf(cmd *call.Call) (o streamOptions) {
	end := command.StreamOptions(cmd.Args).Streams
	o.unblocked, o.malformed = []string{string(cmd.Args[0])}, end == 0
	var size int
	for i := 1; i < end; i += size {
		switch option := cmd.Args[i]; {
		case command.Is(option, "group"):
			o.group, size = i+1, 3
		case command.Is(option, "noack"):
			size = 1
		default:
			number, ok := resp.ParseInt(cmd.Args[i+1])
			o.malformed = o.malformed || !ok || number < 0 || number > pool.Forever.Milliseconds()
			if o.claims, size = o.claims || command.Is(option, "claim"), 2; command.Is(option, "block") {
				continue
			}
		}
		for _, word := range cmd.Args[i : i+size] {
			o.unblocked = append(o.unblocked, string(word))
		}
	}
	return o
}

// isWellFormed reports whether a command is sure to wait if its keys are empty. The words for
// what is wrong with any other are left to the shard.
func isWellFormed(cmd *call.Call) bool {
	keys, kind := cmd.KeyIndexes(), kindOf(cmd)
	if len(keys) == 0 || !cmd.Blocks() {
		return false
	}
	after := cmd.Args[keys[len(keys)-1]+1:]
	if kind.isStream() {
		options := streamOptionsOf(cmd)
		return !options.malformed && len(after) == len(keys) &&
			(kind == readsStream || options.group > 0 && !slices.ContainsFunc(after, func(id []byte) bool { return !command.Is(id, ">") }))
	}
	if seconds, err := strconv.ParseFloat(string(cmd.Args[cmd.TimeoutIndex()]), 64); err != nil || !(seconds >= 0 && seconds < pool.Forever.Seconds()) {
		return false
	}
	isEnd := func(word []byte) bool {
		if kind == popsSortedSet {
			return command.Is(word, "min") || command.Is(word, "max")
		}
		return command.Is(word, "left") || command.Is(word, "right")
	}
	switch cmd.Spec {
	case blmove:
		return isEnd(after[0]) && isEnd(after[1])
	case blmpop, bzmpop:
		if len(after) == 3 && command.Is(after[1], "count") {
			count, ok := resp.ParseInt(after[2])
			return ok && count > 0 && isEnd(after[0])
		}
		return len(after) == 1 && isEnd(after[0])
	}
	return true
}

// narrow returns a command with only the keys of some places.
func narrow(cmd *call.Call, places []*place) *call.Call {
	keys := cmd.KeyIndexes()
	if len(places) == len(keys) || movesElement(cmd) {
		return cmd
	}
	wanted := map[string]bool{}
	for _, p := range places {
		wanted[p.line.key] = true
	}
	words := cmd.Words()
	before, after := words[:keys[0]], words[keys[len(keys)-1]+1:]
	var kept, ids []string
	for i, index := range keys {
		if !wanted[words[index]] {
			continue
		}
		if kept = append(kept, words[index]); kindOf(cmd).isStream() {
			ids = append(ids, after[i])
		} else {
			delete(wanted, words[index]) // Across shards, each mention would cost a round trip.
		}
	}
	if ids != nil {
		after = ids
	} else if cmd.Spec == blmpop || cmd.Spec == bzmpop {
		before[len(before)-1] = strconv.Itoa(len(kept))
	}
	return call.New(slices.Concat(before, kept, after)...)
}

// asIntroduction returns an XREADGROUP that takes nothing, but makes its consumer known to the group.
func asIntroduction(cmd *call.Call) *call.Call {
	words := cmd.Words()
	for i := range cmd.KeyIndexes() {
		words[len(words)-1-i] = strconv.FormatUint(math.MaxUint64, 10)
	}
	return withoutBlock(call.New(words...))
}

func withoutBlock(cmd *call.Call) *call.Call {
	return call.New(append(streamOptionsOf(cmd).unblocked, cmd.Words()[command.StreamOptions(cmd.Args).Streams:]...)...)
}

// plainForm returns the command that does the same without waiting, or nil if there is none.
// If named is set, its reply lacks the key: see withKey.
func plainForm(cmd *call.Call) (plain *call.Call, named bool) {
	switch {
	case !cmd.Blocks() && kindOf(cmd).isStream():
		return cmd, false
	case !isWellFormed(cmd):
		return nil, false
	case kindOf(cmd).isStream():
		return withoutBlock(cmd), false
	}
	named = cmd.Spec != blmpop && cmd.Spec != bzmpop && !movesElement(cmd)
	if named && len(cmd.KeyIndexes()) > 1 {
		return nil, false
	}
	words := slices.Delete(cmd.Words(), cmd.TimeoutIndex(), cmd.TimeoutIndex()+1)
	words[0] = words[0][len("B"):]
	return call.New(words...), named
}

// withKey turns the reply to LPOP, ZPOPMIN or their like into that of the command that blocks.
func withKey(key []byte, popped outcome.Reply) outcome.Reply {
	if popped.IsError() || popped.IsNull() {
		return popped
	}
	count, elements := 1, popped.Raw
	if resp.Kind(popped.Raw[0]) == resp.KindArray {
		if count, elements = resp.Header(popped.Raw); count == 0 {
			return nothing
		}
	}
	return outcome.Of(append(resp.AppendBulk(resp.AppendArrayHeader(nil, 1+count), key), elements...))
}

func timeoutUnit(cmd *call.Call) time.Duration {
	if cmd.Spec.Group == "stream" {
		return time.Millisecond
	}
	return time.Second
}

func withTimeout(cmd *call.Call, timeout time.Duration) *call.Call {
	words, units := cmd.Words(), float64(timeout.Truncate(time.Millisecond))/float64(timeoutUnit(cmd))
	words[cmd.TimeoutIndex()] = strconv.FormatFloat(units, 'f', -1, 64)
	return call.New(words...)
}

func parseTimeout(text []byte, unit time.Duration) time.Duration {
	count, _ := strconv.ParseFloat(string(text), 64)
	if timeout := math.Ceil(count * float64(unit)); timeout > 0 && timeout < float64(pool.Forever) {
		return time.Duration(timeout)
	}
	return pool.Forever
}
