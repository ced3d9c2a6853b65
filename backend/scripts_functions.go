package backend

import (
	"errors"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/glob"
	"keyway/internal/redis/rdb"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
)

const engineName = "LUA"

func functionCommands() handlers {
	return handlers{
		"fcall":            callFunction,
		"fcall_ro":         callFunction,
		"function|load":    functionLoad,
		"function|list":    functionList,
		"function|delete":  functionDelete,
		"function|flush":   functionFlush,
		"function|dump":    functionDump,
		"function|restore": functionRestore,
		"function|stats":   functionStats,
		"function|kill":    func(c *client, _ [][]byte) error { return c.killScript(libraryFunction) },
	}
}

func callFunction(c *client, args [][]byte) error {
	c.showScriptToMonitors(args)
	function := c.server.scripts.engine.Function(args[1])
	if function == nil {
		return script.ErrNoFunction
	}
	keys, rest, err := splitKeys(args, resp.ServerError("ERR Bad number of keys provided"))
	if err != nil {
		return err
	}
	return c.runScript(function, args, keys, rest)
}

func functionLoad(c *client, args [][]byte) error {
	policy, last := script.Append, len(args)-1
	for _, option := range args[2:last] {
		if !command.Is(option, "replace") {
			return reply.Errorf("ERR Unknown option given: %s", command.Echoed(option))
		}
		policy = script.Replace
	}
	name, err := c.server.scripts.engine.LoadLibrary(string(args[last]), policy)
	if err != nil {
		return err
	}
	noteLibraryChange(c)
	c.Reply.String(name)
	return nil
}

// noteLibraryChange has a change that is not to a key saved and passed on.
func noteLibraryChange(c *client) {
	c.Effects.NoteChange()
	c.Keyspace.CountChanges(1)
}

func functionList(c *client, args [][]byte) error {
	pattern, hasPattern, withCode := []byte("*"), false, false
	for o := parse.Options(args[2:]); o.More(); {
		switch {
		case !withCode && o.Flag("withcode"):
			withCode = true
		case !hasPattern && o.Flag("libraryname"):
			if !o.More() {
				return resp.ServerError("ERR library name argument was not given")
			}
			pattern, hasPattern = o.Next(), true
		default:
			return reply.Errorf("ERR Unknown argument %s", command.Echoed(o.Next()))
		}
	}
	mark, count := c.Reply.Mark(), 0
	for _, library := range c.server.scripts.engine.Libraries() {
		if glob.Match(pattern, []byte(library.Name), true) {
			c.describeLibrary(library, withCode)
			count++
		}
	}
	c.Reply.ArrayAt(mark, count)
	return nil
}

func (c *client) describeLibrary(library *script.Library, withCode bool) {
	w := &c.Reply
	if withCode {
		w.Map(4)
	} else {
		w.Map(3)
	}
	w.StringField("library_name", library.Name)
	w.StringField("engine", engineName)
	w.String("functions")
	w.Array(len(library.Functions))
	for _, function := range library.Functions {
		w.Map(3)
		w.StringField("name", function.Name)
		w.String("description")
		if function.Description != nil {
			w.String(*function.Description)
		} else {
			w.Null()
		}
		flags := function.Flags.Names()
		w.String("flags")
		w.Set(len(flags))
		for _, flag := range flags {
			w.Status(flag)
		}
	}
	if withCode {
		w.StringField("library_code", library.Source)
	}
}

func functionDelete(c *client, args [][]byte) error {
	if !c.server.scripts.engine.DeleteLibrary(string(args[2])) {
		return command.ErrNoSuchLibrary
	}
	noteLibraryChange(c)
	c.Reply.OK()
	return nil
}

func functionFlush(c *client, args [][]byte) error {
	switch {
	case len(args) > 3:
		return command.BadSubcommand(c.Spec, args)
	case !parse.IsFlushMode(args[2:]):
		return resp.ServerError("ERR FUNCTION FLUSH only supports SYNC|ASYNC option")
	}
	c.server.scripts.engine.FlushLibraries()
	noteLibraryChange(c)
	c.Reply.OK()
	return nil
}

func functionDump(c *client, _ [][]byte) error {
	c.Reply.Bulk(rdb.SealLibraries(c.server.scripts.engine.LibrarySources()))
	return nil
}

func functionRestore(c *client, args [][]byte) error {
	policy, known := script.RestorePolicy(args[3:])
	switch {
	case len(args) > 4:
		return command.BadSubcommand(c.Spec, args)
	case !known:
		return resp.ServerError("ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.")
	}
	sources, err := rdb.UnsealLibraries(args[2])
	switch {
	case errors.Is(err, rdb.ErrSeal):
		return commands.ErrBadChecksum
	case errors.Is(err, rdb.ErrNotLibrary):
		return resp.ServerError("ERR given type is not a function")
	case errors.Is(err, rdb.ErrDraftLibrary):
		return resp.ServerError("ERR Pre-GA function format not supported")
	case err != nil:
		return resp.ServerError("ERR Failed loading library payload")
	}
	if err := c.server.scripts.engine.RestoreLibraries(sources, policy); err != nil {
		return err
	}
	noteLibraryChange(c)
	c.Reply.OK()
	return nil
}

func functionStats(c *client, _ [][]byte) error {
	s, w := c.server.scripts, &c.Reply
	if s.isRunning() && s.run.kind() != libraryFunction {
		return s.run.kind().busyError()
	}
	w.Map(2)
	w.String("running_script")
	if s.isRunning() {
		w.Map(3)
		w.StringField("name", s.run.program.Name)
		w.String("command")
		w.Bulks(s.run.request)
		w.IntField("duration_ms", (c.server.clock.Elapsed - s.run.startedAt).Milliseconds())
	} else {
		w.Null()
	}
	libraries, functions := s.engine.LibraryCounts()
	w.String("engines")
	w.Map(1)
	w.String(engineName)
	w.Map(2)
	w.IntField("libraries_count", int64(libraries))
	w.IntField("functions_count", int64(functions))
	return nil
}
