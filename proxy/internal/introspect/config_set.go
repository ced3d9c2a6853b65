package introspect

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/tuning"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/slowlog"
	"keyway/proxy/internal/task"
)

// maxSettingBytes bounds a value, since the pool's record keeps it.
const maxSettingBytes = 256

// SetConfig changes all the settings that it is given, or none. The shards that answer judge
// the values, and the pool's tuner then keeps them for every other server.
func SetConfig(t *task.Task, cmd *call.Call) outcome.Reply {
	pairs := cmd.Words()[2:]
	if len(pairs)%2 != 0 {
		return outcome.Error(command.ErrSyntax)
	}
	values := tuning.Values{}
	var forShards []string
	for pair := range slices.Chunk(pairs, 2) {
		name, settable := tuning.Find(pair[0])
		if !settable {
			return refuseSetting(t, pair[0])
		}
		if _, repeated := values[name]; repeated {
			return outcome.Error(badSetting(pair[0], "duplicate parameter"))
		}
		if values[name] = pair[1]; !tuning.IsProxys(name) {
			forShards = append(forShards, pair...)
		}
	}
	for pair := range slices.Chunk(pairs, 2) {
		if refusal := checkSetting(t.Pool(), strings.ToLower(pair[0]), pair[1]); refusal != nil {
			return outcome.Error(refusal)
		}
	}
	if forShards != nil {
		if reply := setOnShards(t, forShards); reply.IsError() {
			return reply
		}
	}
	shared := t.Pool().Shared
	t.OffLoop(func() { shared.Tuner.Set(shared.Process.Lifetime, values) })
	return outcome.OK
}

func badSetting(name, fault string) error {
	return fmt.Errorf("ERR CONFIG SET failed (possibly related to argument '%s') - %s", name, fault)
}

func unknownSetting(name string) outcome.Reply {
	return outcome.Errorf("ERR Unknown option or number of arguments for CONFIG SET - '%s'", command.Echoed([]byte(name)))
}

// refuseSetting asks a shard whether there is such a setting at all.
func refuseSetting(t *task.Task, spelling string) outcome.Reply {
	name := strings.ToLower(spelling)
	if name == "maxmemory" {
		return outcome.Errorf("ERR CONFIG SET maxmemory is refused by Keyway, because each shard has a limit of its own: " +
			"set it on the shards, or with shard_maxmemory if they are embedded")
	}
	if settings := t.Call(t.Pool().AnyShard(), "CONFIG", "GET", name); settings.Succeeded() {
		if _, exists := settings.Field(name); !exists {
			return unknownSetting(spelling)
		}
	}
	return outcome.Errorf("ERR CONFIG SET %s is refused by Keyway, because it concerns one server and not a pool: "+
		"send it to a shard directly", command.Echoed([]byte(name)))
}

// checkSetting finds the faults that no shard would.
func checkSetting(p *pool.Pool, name, value string) error {
	switch {
	case name == tuning.SlowerThan:
		return checkRange(name, value, -1, math.MaxInt64)
	case name == tuning.SlowLogLength:
		return checkRange(name, value, 0, slowlog.MaxLength)
	case len(value) > maxSettingBytes:
		return badSetting(name, fmt.Sprintf("argument must have at most %d bytes", maxSettingBytes))
	case len(p.Neighbours()) > 0 && !tuning.SuitsSharedServers(name):
		return fmt.Errorf("ERR CONFIG SET %s is refused by Keyway, because the pool shares its servers with another: send it to the shards directly", name)
	case name == tuning.EvictionPolicy && p.Config.Security.ReadOnly:
		return fmt.Errorf("NOPERM pool %s is read-only, and %s may delete keys (read_only)", p.Name, name)
	}
	return nil
}

func checkRange(name, value string, least, most int64) error {
	switch number, ok := resp.ParseInt([]byte(value)); {
	case !ok:
		return badSetting(name, "argument couldn't be parsed into an integer")
	case number < least || number > most:
		return badSetting(name, fmt.Sprintf("argument must be between %d and %d inclusive", least, most))
	}
	return nil
}

// setOnShards passes over a shard that does not answer. If one refuses, the others get their values back.
func setOnShards(t *task.Task, pairs []string) outcome.Reply {
	var names []string
	for pair := range slices.Chunk(pairs, 2) {
		names = append(names, strings.ToLower(pair[0]))
	}
	shards := t.Pool().Shards
	before := t.Broadcast(slices.Concat([]string{"CONFIG", "GET"}, names)...)
	var asked []*pool.Shard
	var undoings [][]string
	for i, settings := range before {
		if settings.Failure.Unanswered() {
			continue
		} else if !settings.Succeeded() {
			return settings.Reply()
		}
		undoing := []string{"CONFIG", "SET"}
		for j, name := range names {
			value, exists := settings.Field(name)
			if !exists {
				return unknownSetting(pairs[2*j])
			}
			undoing = append(undoing, name, value.String())
		}
		asked, undoings = append(asked, shards[i]), append(undoings, undoing)
	}
	if asked == nil {
		return before[0].Reply().BeforeWriting()
	}

	for _, s := range asked {
		t.Send(s, slices.Concat([]string{"CONFIG", "SET"}, pairs)...)
	}
	replies := t.Collect()
	refused := slices.IndexFunc(replies, func(v outcome.Value) bool { return !v.Succeeded() && !v.Failure.Unanswered() })
	if refused < 0 && replies.AnySucceeded() {
		return outcome.OK
	}
	for i, reply := range replies {
		if reply.Succeeded() || reply.Failure.Unanswered() {
			t.Send(asked[i], undoings[i]...)
		}
	}
	failure := replies[max(refused, 0)].Reply()
	if _, stuck := t.Collect().FirstError(); stuck {
		return failure.With(outcome.PartlyApplied)
	}
	return failure
}
