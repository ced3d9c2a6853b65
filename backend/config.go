package backend

import (
	"strings"

	"keyway/backend/internal/settings"
)

// Config is a store's settings, under Redis's names. Start from [DefaultConfig].
type Config struct {
	settings settings.Settings
	// maySave is set once dir or save is, or a file is loaded.
	maySave bool
}

// DefaultConfig returns Redis's defaults, but listens on 127.0.0.1 only.
//
// The default save rules take effect once dir is set. Until then the store takes no
// snapshots, and so leaves the working folder of the program that embeds it alone.
func DefaultConfig() Config { return Config{settings: settings.Defaults()} }

// Set changes a setting, spelled as in redis.conf: Set("maxmemory", "1gb").
func (c *Config) Set(name, value string) error {
	c.maySave = c.maySave || strings.EqualFold(name, "dir") || strings.EqualFold(name, "save")
	return c.settings.Apply(name, value)
}

// Load applies a file: YAML if its name ends in .yaml or .yml, and otherwise a
// redis.conf, whose unsupported directives are skipped and returned.
func (c *Config) Load(path string) (skipped []string, err error) {
	c.maySave = true
	return c.settings.Load(path)
}

// Setting describes one setting and its value.
type Setting struct{ Name, Value, Help string }

// Settings lists every setting.
func (c *Config) Settings() []Setting {
	var list []Setting
	for _, row := range c.settings.Table() {
		list = append(list, Setting{row.Name, row.Value.String(), row.Help})
	}
	return list
}
