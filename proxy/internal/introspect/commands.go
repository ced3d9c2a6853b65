package introspect

import (
	"slices"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// Commands answers COMMAND. A pool has the commands of Redis 7.2 that the proxy does not refuse, and
// of the newer ones and those of modules, the ones that its shards have. One shard speaks for all.
type Commands struct {
	// Table is what the proxy can route.
	Table command.Catalog
}

// DependsOnShards reports whether a command is for [Commands.Describe].
func DependsOnShards(spec *command.Spec) bool {
	return command.Answers(spec) && !strings.HasSuffix(spec.Name, "|help")
}

// isOptional reports whether the shards may lack a command, which is nil if it is outside the table.
func isOptional(spec *command.Spec) bool {
	return spec == nil || spec.Flags.Has(command.Newer|command.Module)
}

// Describe is COMMAND and its subcommands. While no shard answers, it lists no optional command.
func (c Commands) Describe(t *task.Task, cmd *call.Call) outcome.Reply {
	catalog := c.Table
	switch cmd.Spec.Name {
	case "command|getkeys", "command|getkeysandflags":
		if isOptional(command.Lookup(cmd.Args[2])) {
			return AskAnyShard(t, cmd)
		}
	case "command|docs":
		catalog = c.onShards(t)
		catalog.Docs = map[string][]byte{}
		indexDocs(catalog.Docs, AskAnyShard(t, cmd).Decode().Value) // Redis's are fuller than the table's.
	default:
		catalog = c.onShards(t)
	}
	return outcome.Of(catalog.AppendReply(nil, t.State().Protocol, cmd.Spec, cmd.Args))
}

func (c Commands) onShards(t *task.Task) command.Catalog {
	catalog, offered := c.Table, map[*command.Spec]bool{}
	var unknown []string
	for _, listed := range t.Call(t.Pool().AnyShard(), "COMMAND", "LIST").Elements {
		if spec := command.Named(listed.String()); spec != nil {
			offered[spec] = true
		} else if !strings.Contains(listed.String(), "|") {
			unknown = append(unknown, listed.String())
		}
	}
	if unknown != nil {
		slices.Sort(unknown)
		for _, info := range t.Call(t.Pool().AnyShard(), slices.Concat([]string{"COMMAND", "INFO"}, unknown)...).Elements {
			if spec := command.FromInfo(info); spec != nil {
				catalog.Others, offered[spec] = append(catalog.Others, spec), true
			}
		}
	}
	catalog.Has = func(spec *command.Spec) bool { return c.Table.Has(spec) && (offered[spec] || !isOptional(spec)) }
	return catalog
}

// indexDocs files the entries in a reply to COMMAND DOCS by name, with those of subcommands.
func indexDocs(byName map[string][]byte, docs resp.Value) {
	for pair := range slices.Chunk(docs.Elements, 2) {
		entry := pair[len(pair)-1]
		subcommands, _ := entry.Field("subcommands")
		byName[pair[0].String()] = entry.Raw
		indexDocs(byName, subcommands)
	}
}
