package proxy

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const (
	maxModuleCommands    = 4096
	maxCommandNameBytes  = 128
	unknownCommandMemory = time.Second
)

// modules holds what the shards have said about commands outside the table, by name.
type modules map[string]*moduleCommand

type moduleCommand struct {
	spec *command.Spec
	// Without a spec, the answer holds until forgetAt. failure is set if the shard gave none.
	failure  *outcome.Failure
	forgetAt time.Duration
	// waiting is set until the answer has come.
	waiting link.Waiters
}

// resolve is [command.Resolve] by what the shards' COMMAND INFO says. If that is
// not known yet, it returns the set in which to wait.
func (known modules) resolve(p *pool.Pool, args [][]byte) (*command.Spec, link.Waiters, error) {
	if len(args[0]) > maxCommandNameBytes || !command.IsPlainWord(args[0]) || bytes.ContainsRune(args[0], '|') {
		return nil, nil, command.Unknown(args)
	}
	name := string(bytes.ToLower(args[0]))
	m := known[name]
	if m == nil || m.spec == nil && m.waiting == nil && p.Loop.Elapsed() >= m.forgetAt {
		m = known.ask(p, name)
	}
	switch {
	case m.waiting != nil:
		return nil, m.waiting, nil
	case m.failure != nil:
		return nil, nil, m.failure
	case m.spec == nil:
		return nil, nil, command.Unknown(args)
	case !m.spec.Accepts(len(args)):
		return m.spec, nil, command.WrongArity(m.spec)
	}
	return m.spec, nil, nil
}

func (known modules) ask(p *pool.Pool, name string) *moduleCommand {
	if len(known) >= maxModuleCommands {
		maps.DeleteFunc(known, func(_ string, m *moduleCommand) bool { return m.waiting == nil })
	}
	m := &moduleCommand{waiting: link.Waiters{}}
	known[name] = m
	p.AnyShard().Shared(link.Default).Ask(func(reply outcome.Reply) {
		if infos := reply.Decode().Elements; len(infos) == 1 {
			m.spec = command.FromInfo(infos[0])
		}
		m.waiting.ResumeAll()
		m.failure, m.forgetAt, m.waiting = reply.BeforeWriting().Failure, p.Loop.Elapsed()+unknownCommandMemory, nil
	}, "COMMAND", "INFO", name)
	return m
}

// moduleOwner returns the shard of a module command's keys, which only a shard may be able to find, or the error to reply with.
func moduleOwner(c *client, t *task.Task, cmd *call.Call) (owner *pool.Shard, refusal outcome.Reply) {
	apart := outcome.Error(pool.ErrKeysApart)
	if !call.HidesKeys(cmd.Spec) {
		return c.pool.CommonOwner(cmd), apart
	}
	found := t.Call(c.pool.AnyShard(), slices.Concat([]string{"COMMAND", "GETKEYS"}, cmd.Words())...)
	if !found.Succeeded() {
		return nil, found.Reply()
	}
	asked := demandOf(cmd, len(found.Elements))
	for _, key := range found.Elements {
		if err := cmp.Or(c.front.restrictions.check(asked), c.front.checkOnRoute(key.Text, asked)); err != nil {
			c.pool.Stats.Denied++
			return nil, outcome.Error(err)
		}
		if !c.pool.Together(found.Elements[0].Text, key.Text) {
			return nil, apart
		}
	}
	if len(found.Elements) == 0 {
		return c.pool.AnyShard(), refusal
	}
	return c.pool.Owner(found.Elements[0].Text), refusal
}
