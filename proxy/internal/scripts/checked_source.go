package scripts

import (
	"cmp"
	"crypto/sha1"
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"keyway/internal/redis/command"
	"keyway/internal/redis/lua"
	"keyway/internal/redis/script"
	"keyway/internal/redis/script/reach"
	"keyway/proxy/internal/task"
	"keyway/router"
)

const (
	// hiddenPrefix starts the names that a checked script has besides its own.
	hiddenPrefix = "__keyway_"
	checkName    = hiddenPrefix + "check"
	// maxForms of one script are kept, each for other rules or routes.
	maxForms = 8

	// shadow is for a script whose calls cannot all be found. The errors of redis.call then name the first line.
	shadow = `do local real = redis redis = setmetatable({call = function(...) return real.call(__keyway_check(...)) end, ` +
		`pcall = function(...) return real.pcall(__keyway_check(...)) end}, {__index = real, __metatable = false}) server = redis end `
	// registration makes a script of a library, which is then loaded anew for each call.
	registration = `local __keyway_callback redis = setmetatable({register_function = function(name, callback) ` +
		`if type(name) == 'table' then local given = {} for key, value in pairs(name) do given[key:lower()] = value end name, callback = given.function_name, given.callback end ` +
		`if name == %s then __keyway_callback = callback end end}, {__index = redis, __metatable = false}) server = redis `
)

var (
	//go:embed check.lua
	checkSource string
	checkLine   = regexp.MustCompile(`(?m)(^\s*--.*|\s)+`).ReplaceAllString(checkSource, " ")
)

// checkedForms are a script's, as the shards get it.
type checkedForms struct {
	making sync.Once
	isMade atomic.Bool
	// rest follows the check. It is empty if the script cannot be checked.
	rest string

	mutex     sync.Mutex
	byOptions map[string]checkedForm
}

type checkedForm struct{ source, digest string }

func (c *code) canBeChecked(t *task.Task) bool {
	if !c.checked.isMade.Load() {
		t.OffLoop(func() { c.checked.making.Do(func() { c.checked.rest = c.wrap(); c.checked.isMade.Store(true) }) })
	}
	return c.checked.isMade.Load() && c.checked.rest != ""
}

// wrap leaves each line of the script where it is.
func (c *code) wrap() string {
	if c.analyse().Opaque {
		return ""
	}
	own := strings.TrimPrefix(script.Body(c.source), "\n")
	if !strings.HasPrefix(c.source, "#!") {
		own = c.source
	}
	before := ""
	body, found := reach.Instrument(own, c.function(), checkName)
	if !found {
		before, body = shadow, own
	}
	if before != "" || c.library != "" {
		before = "local redis, server = redis, nil " + before
	}
	wrapped := before + "return __keyway_finish((function(...) " + body + "\nend)())"
	if c.library != "" {
		wrapped = before + fmt.Sprintf(registration, quote(c.name)) + "local __keyway_load = function(...) " + body +
			"\nend __keyway_load() return __keyway_finish(__keyway_callback(KEYS, ARGV))"
	}
	if _, err := lua.Parse(declarations + wrapped); err != nil { // One more upvalue may be too many.
		return ""
	}
	return wrapped
}

const declarations = "local pcall, xpcall, __keyway_check, __keyway_finish = pcall, xpcall "

// form returns the script with the options that depend on its caller.
func (c *code) form(options string) checkedForm {
	c.checked.mutex.Lock()
	defer c.checked.mutex.Unlock()
	if known, found := c.checked.byOptions[options]; found {
		return known
	}
	if c.checked.byOptions == nil || len(c.checked.byOptions) == maxForms {
		c.checked.byOptions = map[string]checkedForm{}
	}
	header := ""
	if c.library != "" {
		header = "#!lua flags=" + strings.Join(c.flags, ",") + "\n"
	} else if strings.HasPrefix(c.source, "#!") {
		header = c.source[:strings.IndexByte(c.source, '\n')+1]
	}
	shapes := c.shapes(strings.HasPrefix(options, inspectsAll))
	source := header + declarations + "do " + shapes + options + checkLine + " end " + c.checked.rest
	c.checked.byOptions[options] = checkedForm{source, fmt.Sprintf("%x", sha1.Sum([]byte(source)))}
	return c.checked.byOptions[options]
}

// shapes says, for each command that the script spells out, how many of its first arguments are keys: -1 for all, and -2 if it is not that simple.
func (c *code) shapes(inspectsAll bool) string {
	var reads, writes string
	for _, each := range c.analyse().Commands {
		spec, count := each.Spec, -2
		switch {
		case spec.Parent != nil: // Its subcommands differ.
			continue
		case inspectsAll || coversKeyspace(spec) || spec.Flags.Has(command.MovableKeys):
		case !spec.HasKeys():
			count = 0
		case spec.FirstKey == 1 && spec.KeyStep == 1 && spec.LastKey >= -1:
			count = spec.LastKey
		}
		if field := fmt.Sprintf("[%s]=%d,", quote(each.Name), count); script.Writes(spec) || spec.Route == command.RouteRefused {
			writes += field
		} else {
			reads += field
		}
	}
	return "local reads, writes = {" + reads + "}, {" + writes + "} "
}

// inspectsAll begins the options if the rules deny a command that the script spells out.
const inspectsAll = "local _ "

// options are those that check.lua needs to know of the caller and its pool.
func (p *Plan) options() string {
	a, start, prefixes := p.code.analyse(), "", "nil"
	if !allowsCommands(p.rules, a) {
		start = inspectsAll
	}
	if !allowsAllKeys(p.rules) {
		prefixes = "{"
		for _, prefix := range p.rules.KeyPrefixes() {
			prefixes += quote(prefix) + ","
		}
		prefixes += "}"
	}
	names, allows := " ", false
	if p.rules != nil && (a.OtherCommands || start != "") {
		allows = !p.rules.AllowsModules()
		names = listNames(func(spec *command.Spec) bool {
			return allows == (p.rules.Allows(spec) && (!parts(p.pool) || !coversKeyspace(spec)))
		})
	} else if parts(p.pool) {
		names = keyspaceCommands
	}
	place := "local routes "
	if parts(p.pool) {
		place = p.cache.placement.of(p.pool.Placement)
	}
	return fmt.Sprintf("%slocal names, allows, prefixes = '%s', %t, %s %s", start, names, allows, prefixes, place)
}

var keyspaceCommands = listNames(coversKeyspace)

func listNames(isListed func(*command.Spec) bool) string {
	var names strings.Builder
	for spec := range command.All() {
		if spec.ID != command.Other && spec.Subcommands == nil && isListed(spec) {
			names.WriteString(" " + spec.Name)
		}
	}
	return names.String() + " "
}

// placementOptions keeps those of the latest placement.
type placementOptions struct{ latest atomic.Pointer[placementText] }

type placementText struct {
	of   *router.Placement
	text string
}

func (o *placementOptions) of(placement *router.Placement) string {
	if known := o.latest.Load(); known != nil && known.of == placement {
		return known.text
	}
	spec, routes, brackets := placement.Spec(), "", "nil, nil"
	isWhole := len(spec.Shards) == 1
	slices.SortFunc(spec.Routes, func(a, b router.Route) int { return cmp.Compare(len(b.Prefix), len(a.Prefix)) })
	for _, route := range spec.Routes {
		group := quote("r" + route.Prefix)
		if route.Pool != "" {
			group = "nil"
		} else if isWhole {
			group = "''"
		}
		routes += "{" + quote(route.Prefix) + "," + group + "},"
	}
	if len(spec.HashTag) == 2 {
		brackets = quote(spec.HashTag[:1]) + ", " + quote(spec.HashTag[1:])
	}
	text := fmt.Sprintf("local routes, open, close, byID, isWhole = {%s}, %s, %t, %t ", routes, brackets, spec.NumericID, isWhole)
	o.latest.Store(&placementText{placement, text})
	return text
}

// quote makes a Lua string of any bytes.
func quote(text string) string {
	quoted := []byte{'\''}
	for _, char := range []byte(text) {
		if char < ' ' || char > '~' || char == '\'' || char == '\\' {
			quoted = fmt.Appendf(quoted, "\\%03d", char)
		} else {
			quoted = append(quoted, char)
		}
	}
	return string(quoted) + "'"
}
