package introspect

import (
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// ResetStats is CONFIG RESETSTAT. It moves the pool's baseline, and so needs the counts of every shard.
func (s Server) ResetStats(t *task.Task, cmd *call.Call) outcome.Reply {
	replies := t.Broadcast("INFO")
	if failure, failed := replies.FirstError(); failed {
		return failure.BeforeWriting()
	}
	var shards []resp.Info
	for _, reply := range replies {
		shards = append(shards, resp.InfoFields(reply.String()))
	}
	counted, _ := s.Collect(t)
	own := counted.Commands[cmd.Spec.Name]
	own.Requests-- // As in Redis, this command is the first of the new count.
	counted.Commands[cmd.Spec.Name] = own
	t.Pool().Baseline.Set(counted, shards)
	s.ForgetErrors(t)
	return outcome.OK
}
