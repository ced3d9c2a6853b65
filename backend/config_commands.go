package backend

import (
	"bytes"
	"path/filepath"
	"slices"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/replicate"
	"keyway/backend/internal/settings"
	"keyway/internal/redis/command"
	"keyway/internal/redis/glob"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

func configCommands() handlers {
	return handlers{
		"config|get":       configGet,
		"config|set":       configSet,
		"config|resetstat": configResetStat,
		"config|rewrite":   configRewrite,
	}
}

func configGet(c *client, args [][]byte) error {
	shown := c.server.settings
	if dir, err := filepath.Abs(shown.Dir); err == nil {
		shown.Dir = dir
	}
	mark, count := c.Reply.Mark(), 0
	for _, setting := range shown.Table() {
		for _, name := range []string{setting.Name, setting.Alias} {
			if spelling, wanted := matchSetting(args[2:], name); wanted {
				c.Reply.StringField(spelling, setting.Value.String())
				count++
			}
		}
	}
	c.Reply.MapAt(mark, count)
	return nil
}

// matchSetting keeps the client's spelling of a name that it gave in full.
func matchSetting(patterns [][]byte, name string) (spelling string, wanted bool) {
	for _, pattern := range patterns {
		switch {
		case name == "":
		case command.IsName(pattern, name):
			return string(pattern), true
		case bytes.ContainsAny(pattern, "*?[") && glob.Match(pattern, []byte(name), true):
			return name, true
		}
	}
	return "", false
}

// configSet changes all the settings that it is given, or none.
func configSet(c *client, args [][]byte) error {
	const failed = "ERR CONFIG SET failed (possibly related to argument '%s') - %s"
	pairs := args[2:]
	if len(pairs)%2 != 0 {
		return command.ErrSyntax
	}
	changed := c.server.settings
	var rows []settings.Setting
	seen := map[string]bool{}
	for i := 0; i < len(pairs); i += 2 {
		switch row, found := changed.Find(string(pairs[i])); {
		case !found:
			return reply.Errorf("ERR Unknown option or number of arguments for CONFIG SET - '%s'", command.Echoed(pairs[i]))
		case row.Mutability == settings.AtStart:
			return reply.Errorf(failed, pairs[i], "can't set immutable config")
		case seen[row.Name]:
			return reply.Errorf(failed, pairs[i], "duplicate parameter")
		default:
			rows, seen[row.Name] = append(rows, row), true
		}
	}
	for i, row := range rows {
		if err := row.Value.Set(string(pairs[2*i+1])); err != nil {
			return reply.Errorf(failed, bytes.ToLower(pairs[2*i]), err)
		}
	}
	configs := c.server.tls
	if index := slices.IndexFunc(rows, settings.Setting.IsAboutTLS); index >= 0 {
		var err error
		if configs, err = readTLS(&changed.TLS); err != nil {
			return reply.Errorf(failed, rows[index].Name, err)
		}
	}
	if err := c.server.switchStorage(&changed.Storage); err != nil {
		return reply.Errorf("ERR CONFIG SET failed - %v", err)
	}
	c.server.settings = changed
	c.server.useTLS(configs)
	c.server.applySettings()
	c.server.tolerateMemory()
	c.server.makeRoom()
	c.Reply.OK()
	return nil
}

func configResetStat(c *client, _ [][]byte) error {
	s := c.server
	s.stats, s.keyspace.Stats = newStats(), keyspace.Stats{}
	s.replication.Stats, s.storage.LoadedKeys = replicate.Stats{}, 0
	s.stats.closedOutputBytes = -s.outputBytes()
	s.loop.ResetWork()
	c.Reply.OK()
	return nil
}

// configRewrite saves what CONFIG SET has changed, and not what flags have.
func configRewrite(c *client, _ [][]byte) error {
	s := c.server
	if s.settings.File == "" {
		return resp.ServerError("ERR The server is running without a config file")
	}
	if err := s.settings.Rewrite(s.savedSettings); err != nil {
		return reply.Errorf("ERR Rewriting config file: %v", err)
	}
	s.savedSettings = s.settings
	c.Reply.OK()
	return nil
}
