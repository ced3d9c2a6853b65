// Package introspect answers the commands by which a client looks at its server, such as INFO,
// CONFIG and MONITOR, so that a pool looks like one standalone Redis.
package introspect

import (
	"net"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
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
	// Collect adds up the counters of every loop.
	Collect func(*task.Task) (stats.Pool, Usage)
}

// Usage counts the clients in some states.
type Usage struct{ Blocked, Tracking int }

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
