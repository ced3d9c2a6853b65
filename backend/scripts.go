package backend

import (
	"bytes"
	"math"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/info"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
)

// digestBytes is the length of a script's name, a SHA-1 in hexadecimal.
const digestBytes = 40

func scriptCommands() handlers {
	return handlers{
		"eval":          eval,
		"eval_ro":       eval,
		"evalsha":       evalByDigest,
		"evalsha_ro":    evalByDigest,
		"script|load":   scriptLoad,
		"script|exists": scriptExists,
		"script|flush":  scriptFlush,
		"script|kill":   func(c *client, _ [][]byte) error { return c.killScript(plainScript) },
		"script|debug":  scriptDebug,
	}
}

// splitKeys parts what follows the number of keys in EVAL or FCALL.
func splitKeys(args [][]byte, errBadCount error) (keys, rest [][]byte, err error) {
	count, ok := resp.ParseInt(args[2])
	rest = args[3:]
	switch {
	case !ok:
		return nil, nil, errBadCount
	case count > int64(len(rest)):
		return nil, nil, commands.ErrTooFewKeys
	case count < 0:
		return nil, nil, resp.ServerError("ERR Number of keys can't be negative")
	}
	return rest[:count], rest[count:], nil
}

func eval(c *client, args [][]byte) error {
	c.showScriptToMonitors(args)
	keys, rest, err := splitKeys(args, command.ErrNotInteger)
	if err != nil {
		return err
	}
	program, err := c.server.scripts.engine.CompileScript(args[1])
	if err != nil {
		return err
	}
	return c.runScript(program, args, keys, rest)
}

func evalByDigest(c *client, args [][]byte) error {
	c.showScriptToMonitors(args)
	if len(args[1]) != digestBytes {
		return script.ErrNoScript
	}
	keys, rest, err := splitKeys(args, command.ErrNotInteger)
	if err != nil {
		return err
	}
	program := c.server.scripts.find(args[1])
	if program == nil {
		return script.ErrNoScript
	}
	return c.runScript(program, args, keys, rest)
}

// find returns the script with a digest in any case, or nil.
func (s *scripts) find(digest []byte) *script.Program {
	if program := s.engine.Script(digest); program != nil {
		return program
	}
	return s.engine.Script(bytes.ToLower(digest))
}

// showScriptToMonitors comes first, so that the script's commands follow it.
func (c *client) showScriptToMonitors(args [][]byte) {
	if len(c.server.monitors) > 0 {
		c.feedMonitors(args)
	}
}

// scriptLoad works on a full store, where a script may be what frees memory. It is
// refused only once loaded scripts alone would pass maxmemory, which no eviction can mend.
func scriptLoad(c *client, args [][]byte) error {
	engine, maxBytes := c.server.scripts.engine, int64(math.MaxInt64)
	if limit := c.server.settings.MaxMemoryBytes; limit > 0 {
		maxBytes = max(limit, script.MaxEvictableBytes)
	}
	program, err := engine.CompileScript(args[2])
	if err != nil {
		return err
	}
	if !engine.KeepScript(program, maxBytes) {
		return resp.ServerError("OOM loaded scripts would take more than 'maxmemory'. Raise it, or use SCRIPT FLUSH.")
	}
	c.Reply.String(program.Name)
	return nil
}

func scriptExists(c *client, args [][]byte) error {
	c.Reply.Array(len(args[2:]))
	for _, digest := range args[2:] {
		c.Reply.Flag(c.server.scripts.find(digest) != nil)
	}
	return nil
}

func scriptFlush(c *client, args [][]byte) error {
	if !parse.IsFlushMode(args[2:]) {
		return resp.ServerError("ERR SCRIPT FLUSH only support SYNC|ASYNC option")
	}
	c.server.scripts.engine.FlushScripts()
	c.Reply.OK()
	return nil
}

func scriptDebug(c *client, args [][]byte) error {
	switch {
	case command.Is(args[2], "no"):
		c.Reply.OK()
		return nil
	case command.Is(args[2], "yes"), command.Is(args[2], "sync"):
		return resp.ServerError("ERR this store has no script debugger")
	}
	return resp.ServerError("ERR Use SCRIPT DEBUG YES/SYNC/NO")
}

// describe has one estimate for a script's cache entry and its compiled code, and sizes a library by its source.
func (s *scripts) describe(m *info.Memory) {
	usage := s.engine.Usage()
	libraries, functions := s.engine.LibraryCounts()
	scriptBytes, libraryBytes := int64(usage.LoadedBytes+usage.EvictableBytes), int64(0)
	for _, source := range s.engine.LibrarySources() {
		libraryBytes += int64(len(source))
	}
	m.Scripts = info.Code{Count: int64(usage.Count), Cache: scriptBytes, Interpreter: scriptBytes}
	m.Functions = info.Code{Count: int64(functions), Cache: libraryBytes, Interpreter: libraryBytes}
	m.Libraries = int64(libraries)
}
