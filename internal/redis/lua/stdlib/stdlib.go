// Package stdlib holds the libraries that Redis gives to scripts: the parts of
// Lua's own that reach nothing outside, and bit, struct, cjson and cmsgpack.
package stdlib

import (
	"maps"
	"slices"

	"keyway/internal/redis/lua"
)

// Library maps names to functions.
type Library map[string]func(lua.Call)

// Table returns the library as a table that scripts cannot change.
func (l Library) Table() *lua.Table {
	table := &lua.Table{ReadOnly: true}
	for _, name := range slices.Sorted(maps.Keys(l)) {
		table.SetField(name, lua.Native(l[name]))
	}
	return table
}

// Globals returns read-only global variables that hold every library, and gives
// the machine's strings their methods.
func Globals(machine *lua.Machine, random *Random) *lua.Table {
	globals := baseLibrary().Table()
	addLoaders(globals)
	addIterators(globals)
	text := stringLibrary().Table()
	machine.StringMeta = lua.NewRecord("__index", text.Value())
	machine.StringMeta.ReadOnly = true

	globals.SetField("_G", globals.Value())
	globals.SetField("_VERSION", lua.String("Lua 5.1"))
	globals.SetField("string", text.Value())
	globals.SetField("table", tableLibrary().Table().Value())
	globals.SetField("math", mathTable(random).Value())
	globals.SetField("coroutine", coroutineLibrary().Table().Value())
	globals.SetField("bit", bitLibrary().Table().Value())
	globals.SetField("struct", structLibrary().Table().Value())
	globals.SetField("cjson", jsonTable().Value())
	globals.SetField("cmsgpack", messagePackTable().Value())
	return globals
}
