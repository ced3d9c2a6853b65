package crossshard

import (
	"crypto/rand"
	"strconv"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// unless returns the plan of a command one of whose reads has failed.
func unless(reads outcome.Values) (plan commit.Plan, failed bool) {
	reply, failed := reads.FirstError()
	if reply.Failure != nil {
		return commit.Plan{Refusal: reply.Failure}, true
	}
	return commit.Answered(reply), failed
}

func write(s *pool.Shard, words ...string) commit.Write {
	return commit.Write{Shard: s, Call: call.New(words...)}
}

// setIfNoneExists is MSETNX.
func setIfNoneExists(t *task.Task, cmd *call.Call) commit.Plan {
	if len(cmd.Args)%2 == 0 {
		return commit.Answered(outcome.Error(command.WrongArity(cmd.Spec)))
	}
	plan := commit.Answered(outcome.Int(1))
	for _, o := range operandsOf(t, cmd) {
		t.Send(o.owner, "EXISTS", o.key)
		plan.Writes = append(plan.Writes, write(o.owner, "SET", o.key, string(cmd.Args[o.index+1])))
	}
	present := t.Collect()
	if failure, failed := unless(present); failed {
		return failure
	}
	if present.Sum() > 0 {
		return commit.Answered(outcome.Int(0))
	}
	return plan
}

// rename goes through a reserved name on both shards, so that each gives the notification that one Redis would.
func rename(t *task.Task, cmd *call.Call) commit.Plan {
	operands := operandsOf(t, cmd)
	source, destination := operands[0], operands[1]
	t.Send(source.owner, "PEXPIRETIME", source.key)
	t.Send(source.owner, "DUMP", source.key)
	t.Send(destination.owner, "EXISTS", destination.key)
	reads := t.Collect()
	if failure, failed := unless(reads); failed {
		return failure
	}
	plan := commit.Answered(outcome.OK)
	switch {
	case reads[1].Null:
		return commit.Answered(outcome.Errorf("ERR no such key"))
	case cmd.Spec.Name == "renamenx" && reads[2].Int > 0:
		return commit.Answered(outcome.Int(0))
	case cmd.Spec.Name == "renamenx":
		plan = commit.Answered(outcome.Int(1))
	}
	name := pool.ReservedPrefix + rand.Text()
	plan.Writes = []commit.Write{
		write(source.owner, "RENAME", source.key, name),
		write(source.owner, "UNLINK", name),
		write(destination.owner, "RESTORE", name, strconv.FormatInt(max(reads[0].Int, 0), 10), reads[1].String(), "ABSTTL"),
		write(destination.owner, "RENAME", name, destination.key),
	}
	return plan
}
