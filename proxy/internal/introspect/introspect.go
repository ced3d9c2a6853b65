// Package introspect answers the commands by which a client looks at its server, such as INFO,
// CONFIG and MONITOR, so that a pool looks like one standalone Redis.
package introspect

import (
	"net"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/info"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/blocking"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pubsub"
	"keyway/proxy/internal/slowlog"
	"keyway/proxy/internal/stats"
	"keyway/proxy/internal/task"
)

// Server is what those commands show of a pool, beyond what its shards say.
type Server struct {
	RunID    string
	Address  net.Addr
	SlowLog  *slowlog.Log
	Audience *pubsub.Audience
	// ReachedAt returns the address that the asking client has connected to.
	ReachedAt func() net.Addr
	// Collect adds up the counters of every loop.
	Collect func(*task.Task) (stats.Pool, Usage)
	// ForgetErrors zeroes the counts by code, which only INFO shows.
	ForgetErrors func(*task.Task)
}

// SamplePeriod is how often the rates in [Usage] are taken.
const SamplePeriod = time.Second

// Usage is the present state of a pool's clients, and what they have been sent beyond [stats.Pool].
type Usage struct {
	Blocked                   blocking.Census
	Tracking, TrackedPrefixes int
	// The largest buffers of any client, and the memory of all.
	MostInputBytes, MostOutputBytes, ClientBytes int
	CachedScripts                                int

	CommandsPerSecond, InputBytesPerSecond, OutputBytesPerSecond float64
	Errors                                                       info.Errors
}

// Refused is the error of a command that concerns one server.
func Refused(spec *command.Spec) error {
	return resp.ServerError("ERR " + spec.Title() + " is refused by Keyway, because it concerns one server and not a pool: " +
		"send it to a shard directly")
}

// AskAnyShard is for a command that every shard answers alike.
func AskAnyShard(t *task.Task, cmd *call.Call) outcome.Reply {
	return t.Exchange(t.LinkTo(t.Pool().AnyShard()), cmd)
}

// LastSave is the time by which every shard had saved.
func LastSave(t *task.Task, cmd *call.Call) outcome.Reply {
	times := t.Broadcast(cmd.Words()...)
	if failure, failed := times.FirstError(); failed {
		return failure
	}
	return outcome.Int(times.Lowest(func(v outcome.Value) int64 { return v.Int }))
}
