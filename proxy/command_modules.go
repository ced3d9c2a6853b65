package proxy

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"keyway/internal/command"
	"keyway/internal/resp"
)

const (
	maxModuleCommands    = 4096
	maxCommandNameBytes  = 128
	unknownCommandMemory = time.Second
)

// moduleCommand is what a shard said about a command outside the table.
type moduleCommand struct {
	spec *command.Spec
	// Without a spec, the answer holds until forgetAt. failure is set if the shard gave none.
	failure  error
	forgetAt time.Duration
	// waiting is set until the answer has come.
	waiting map[*client]struct{}
	pool    *pool
}

// resolveModuleCommand is [command.Resolve] by what the shards' COMMAND INFO
// says. If that is not known yet, the client waits for it.
func (c *client) resolveModuleCommand(args [][]byte) (spec *command.Spec, known bool, fault error) {
	if len(args[0]) > maxCommandNameBytes || !command.IsPlainWord(args[0]) || bytes.ContainsRune(args[0], '|') {
		return nil, true, command.Unknown(args)
	}
	name := string(bytes.ToLower(args[0]))
	m := c.pool.modules[name]
	if m == nil || m.spec == nil && m.waiting == nil && c.now() >= m.forgetAt {
		m = c.pool.askAbout(name)
	}
	switch {
	case m.waiting != nil:
		c.waitIn(m.waiting)
		return nil, false, nil
	case m.failure != nil:
		return nil, true, m.failure
	case m.spec == nil:
		return nil, true, command.Unknown(args)
	case !m.spec.Accepts(len(args)):
		return m.spec, true, command.WrongArity(m.spec)
	}
	return m.spec, true, nil
}

// moduleSpec returns what has been learned about a command outside the table, or nil.
func (p *pool) moduleSpec(name []byte) *command.Spec {
	if m := p.modules[string(bytes.ToLower(name))]; m != nil {
		return m.spec
	}
	return nil
}

func (p *pool) askAbout(name string) *moduleCommand {
	if len(p.modules) >= maxModuleCommands {
		maps.DeleteFunc(p.modules, func(_ string, m *moduleCommand) bool { return m.waiting == nil })
	}
	m := &moduleCommand{pool: p, waiting: map[*client]struct{}{}}
	p.modules[name] = m
	p.anyShard().sharedLink(defaultLane).ask(m, 0, false, resp.AppendCommand(nil, "COMMAND", "INFO", name))
	return m
}

func (m *moduleCommand) receive(_ int, reply []byte) {
	switch value, _ := resp.Decode(reply); {
	case isShardFailure(reply):
		m.failure = errors.New(value.String() + outcomeNotApplied)
	case len(value.Elements) == 1:
		m.spec = command.FromInfo(value.Elements[0])
	}
	m.forgetAt = m.pool.worker.loop.Elapsed() + unknownCommandMemory
	resumeAll(m.waiting)
	m.waiting = nil
}

// forwardByShardsKeys routes a module's command whose keys only a shard can find.
func (t *task) forwardByShardsKeys(cmd call) []byte {
	owner, refusal := t.moduleOwner(cmd)
	if owner == nil {
		return refusal
	}
	return t.call(owner, cmd.words()...).Raw
}

// moduleOwner returns the shard of a module command's keys, or the error to reply with.
func (t *task) moduleOwner(cmd call) (owner *shard, refusal []byte) {
	if !cmd.spec.Flags.Has(command.MovableKeys) {
		return t.commonOwner(cmd), errorReply(errorKeysApart)
	}
	found := t.call(t.pool.anyShard(), slices.Concat([]string{"COMMAND", "GETKEYS"}, cmd.words())...)
	if found.Err() != nil {
		return nil, found.Raw
	}
	keys, indexes := make([][]byte, len(found.Elements)), make([]int, len(found.Elements))
	asked := demandOf(cmd, len(keys))
	for i, key := range found.Elements {
		if refusal := cmp.Or(t.pool.restrictions.refusal(asked), t.pool.refusalOnRoute(key.Text, asked)); refusal != "" {
			t.pool.stats.Denied++
			return nil, errorReply(refusal)
		}
		keys[i], indexes[i] = key.Text, i
	}
	return t.pool.commonOwner(keys, indexes), errorReply(errorKeysApart)
}
