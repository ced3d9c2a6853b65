package proxy

import (
	"strconv"

	"keyway/internal/command"
	"keyway/internal/glob"
	"keyway/internal/resp"
)

// addServerCommands adds what makes the pool look like one standalone server.
func addServerCommands(table handlerTable) {
	catalog := command.Catalog{
		Has:   func(spec *command.Spec) bool { return spec.Route != command.RouteRefused },
		Match: func(pattern, name []byte) bool { return glob.Match(pattern, name, true) },
	}
	for spec := range command.All() {
		switch {
		case spec.Group == "cluster" && spec.Subcommands == nil:
			table.add(always(errorReply(command.ErrNoCluster)), spec.Name)
		case spec.Name == "command|docs": // Stock Redis has the full texts, which redis-cli shows.
			table.add(asTask((*task).askAnyShard), spec.Name)
		case command.Answers(spec):
			table.add(atOnce(func(c *client, cmd call) []byte {
				return catalog.AppendReply(nil, c.lane.protocol, cmd.spec, cmd.args)
			}), spec.Name)
		}
	}
	table.add(asTask((*task).info), "info")
	table.add(asTask((*task).getConfig), "config|get")
	table.add(asTask((*task).setConfig), "config|set")
	table.add(atOnce((*client).startMonitoring), "monitor")
	table.add(atOnce(func(c *client, cmd call) []byte { return c.pool.slowLog.Reply(cmd.spec, cmd.args) }),
		"slowlog|get", "slowlog|len", "slowlog|reset")
	table.add(atOnce((*client).time), "time")
	table.add(asTask((*task).lastSave), "lastsave")
	table.add(always([]byte("*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n")), "role")
	table.add(atOnce(func(c *client, cmd call) []byte {
		return c.pool.users.AppendReply(nil, c.lane.protocol, c.user, cmd.spec, cmd.args)
	}), "acl|whoami", "acl|users", "acl|list", "acl|getuser", "acl|cat", "acl|dryrun", "acl|genpass")
	table.add(asTask((*task).askAnyShard), "module|list")
}

func (t *task) askAnyShard(cmd call) []byte { return t.call(t.pool.anyShard(), cmd.words()...).Raw }

func (c *client) time(call) []byte {
	now := c.pool.worker.loop.Now()
	return resp.AppendCommand(nil, strconv.FormatInt(now.Unix(), 10), strconv.Itoa(now.Nanosecond()/1000))
}

// lastSave is the time by which every shard had saved.
func (t *task) lastSave(cmd call) []byte {
	times := t.broadcast(cmd.words()...)
	if failure := firstError(times); failure != nil {
		return failure
	}
	return intReply(lowest(times, func(v resp.Value) int64 { return v.Int }))
}
