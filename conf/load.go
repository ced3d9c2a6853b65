package conf

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"github.com/spf13/viper"

	"keyway/internal/eventloop"
)

const variablePrefix = "KEYWAY_"

// subcommandVariables are not the proxy's, but may well be set in the shell that starts it.
var subcommandVariables = []string{"KEYWAY_ADMIN_CACERT", "KEYWAY_ADMIN_CERT", "KEYWAY_ADMIN_KEY", "KEYWAY_ADMIN_SNI"}

// AddFlags defines the flags that [Load] reads.
func AddFlags(flags *pflag.FlagSet) {
	flags.StringP("config", "c", "", "config `file`, Keyway's or twemproxy's")
	flags.String("listen", defaultListen, "`address` of the only pool: host:port or a socket path")
	flags.String("admin", defaultAdmin, "`address` of the admin HTTP server, or off")
	flags.String("advertise", "", "`address` at which other proxies reach the admin server (default --admin)")
	flags.String("data-dir", defaultDataDir, "`folder` for the placement and embedded shards' data")
	flags.Int("loops", 0, "number of event loops (default one per CPU)")
	flags.Bool("pprof", false, "serve /debug/pprof on the admin address")
	flags.String("log-level", "info", "lowest `level` logged: debug, info, warn or error")
	flags.String("log-format", "text", "log `format`: text or json")
}

// Load reads the file that --config or KEYWAY_CONFIG names, if any, and applies the
// environment and the flags over it. flags must have been parsed.
func Load(flags *pflag.FlagSet) (*Config, error) {
	l := newLoader()
	layers, err := l.bind(flags)
	if err != nil {
		return nil, err
	}
	root := newSetting("the defaults", emptyMapping())
	if l.File = layers.GetString("config"); l.File != "" {
		if root, err = readFile(l.File); err != nil {
			return nil, err
		}
	}
	if isTwemproxy(root) {
		err = l.readTwemproxy(root)
	} else {
		err = l.readNative(root, layers)
	}
	if err != nil {
		return nil, err
	}
	if err := l.applyLayers(layers); err != nil {
		return nil, err
	}
	l.warnOfUnknownVariables(layers)
	return l.finish()
}

// LoadTwemproxy reads a twemproxy file, and nothing from the environment.
func LoadTwemproxy(path string) (*Config, error) {
	root, err := readFile(path)
	if err != nil {
		return nil, err
	}
	l := newLoader()
	l.File = path
	if err := l.readTwemproxy(root); err != nil {
		return nil, err
	}
	return l.finish()
}

// loader is a Config under construction.
type loader struct {
	Config
	pools []placedPool
}

// placedPool remembers where a pool was written, for the checks across pools.
type placedPool struct {
	Pool
	place, listenPlace setting
}

func newLoader() *loader {
	return &loader{Config: Config{DataDir: defaultDataDir, Pacing: true}}
}

func (l *loader) warn(place fmt.Stringer, text string) {
	l.Warnings = append(l.Warnings, place.String()+": "+text)
}

// processors is read once, since a proxy of a fleet raises the number for itself.
var processors = runtime.GOMAXPROCS(0)

func (l *loader) finish() (*Config, error) {
	if err := l.validate(); err != nil {
		return nil, err
	}
	if l.Loops == 0 {
		l.Loops = processors
	}
	if l.Pprof && l.Admin == "" {
		l.Warnings = append(l.Warnings, "pprof has no effect without an admin address; set --admin")
	}
	for _, pool := range l.pools {
		l.Pools = append(l.Pools, pool.Pool)
	}
	config := l.Config
	return &config, nil
}

// processFields are the settings outside any pool.
func (l *loader) processFields() fields {
	return fields{
		"admin":       scalar(&l.Admin, parseAdmin),
		"advertise":   scalar(&l.Advertise, parseAdmin),
		"admin_token": secret(&l.AdminToken),
		"data_dir":    nonEmptyText(&l.DataDir),
		"loops":       number(&l.Loops, 0, maxLoops),
		"io_driver":   oneOf(&l.IODriver, byName(eventloop.Auto, eventloop.Poller, eventloop.IOUring)),
		"pacing":      boolean(&l.Pacing),
		"pprof":       boolean(&l.Pprof),
		"log_level": oneOf(&l.LogLevel, map[string]slog.Level{
			"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError,
		}),
		"log_format": oneOf(&l.LogJSON, map[string]bool{"text": false, "json": true}),

		"max_client_memory": scalar(&l.MaxClientBytes, parseClientMemory),
	}
}

// parseClientMemory refuses a size so small that everyday pipelines would be evicted.
func parseClientMemory(text string) (int, error) {
	const leastBytes = 16 << 20
	bytes, err := ParseByteSize(text)
	if err == nil && bytes != 0 && bytes < leastBytes {
		return 0, fmt.Errorf("%q is too small: give at least 16mb, or 0 for a third of the memory that the process may use", text)
	}
	return bytes, err
}

// onlyPoolFields are the pool settings that a flag or a variable can override.
func (l *loader) onlyPoolFields() fields {
	overrides := fields{}
	for _, key := range slices.AppendSeq([]string{"listen", "timeout"}, maps.Keys(new(placedPool).accessFields())) {
		overrides[key] = func(s setting) error {
			if len(l.pools) != 1 {
				return s.errorf("applies to a config with one pool, but %s has %d; set it in the file", l.File, len(l.pools))
			}
			return l.pools[0].connectionFields()[key](s)
		}
	}
	return overrides
}

func (l *loader) layeredFields() fields {
	all := l.processFields()
	all["etcd_password"] = secret(&l.Etcd.Password)
	maps.Copy(all, l.onlyPoolFields())
	return all
}

func parseAdmin(text string) (string, error) {
	if text == "" || text == "off" {
		return "", nil
	}
	address, err := ParseAddress(text)
	if err != nil || address.Network != TCP {
		return "", errors.New(shown(text) + " is not host:port or off")
	}
	return address.Addr, nil
}

// layers ranks the file, the environment and the flags. The file's values go in as
// settings, so that they come out with their text and line.
type layers struct {
	*viper.Viper
	flags *pflag.FlagSet
}

func flagName(key string) string     { return strings.ReplaceAll(key, "_", "-") }
func variableName(key string) string { return variablePrefix + strings.ToUpper(key) }

func (l *loader) bind(flags *pflag.FlagSet) (layers, error) {
	bound := layers{viper.New(), flags}
	var err error
	for _, key := range append(slices.Collect(maps.Keys(l.layeredFields())), "config") {
		err = errors.Join(err, bound.BindEnv(key, variableName(key)))
		if flag := flags.Lookup(flagName(key)); flag != nil {
			err = errors.Join(err, bound.BindPFlag(key, flag))
		}
	}
	return bound, err
}

// top returns the value of the highest layer that sets key.
func (l layers) top(key string) setting {
	if fromFile, ok := l.Get(key).(setting); ok {
		return fromFile
	}
	if l.flags.Changed(flagName(key)) {
		return textSetting("--"+flagName(key), l.GetString(key))
	}
	return textSetting(variableName(key), l.GetString(key))
}

// secretKeys are the settings whose variable is an error if empty. Any other then counts as unset.
var secretKeys = []string{"admin_token", "etcd_password", "password", "password_file", "shard_password", "shard_password_file"}

func (l *loader) applyLayers(layers layers) error {
	all := l.layeredFields()
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if text, set := os.LookupEnv(variableName(key)); set && text == "" && slices.Contains(secretKeys, key) {
			return textSetting(variableName(key), text).errorf("%w", errEmptySecret)
		}
		if layers.IsSet(key) {
			if err := all[key](layers.top(key)); err != nil {
				return err
			}
		}
	}
	return nil
}

// warnOfUnknownVariables does not fail, because Kubernetes sets KEYWAY_PORT and
// others of its own accord beside a service named keyway.
func (l *loader) warnOfUnknownVariables(layers layers) {
	var known, unknown []string
	for _, key := range slices.Sorted(slices.Values(layers.AllKeys())) {
		known = append(known, variableName(key))
	}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, variablePrefix) && !slices.Contains(known, name) && !slices.Contains(subcommandVariables, name) {
			unknown = append(unknown, name)
		}
	}
	if len(unknown) > 0 {
		l.Warnings = append(l.Warnings, fmt.Sprintf("ignoring %s; the variables that Keyway reads are %s",
			strings.Join(unknown, ", "), strings.Join(known, ", ")))
	}
}
