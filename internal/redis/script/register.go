package script

import (
	"strings"

	"keyway/internal/redis/lua"
)

func (e *Engine) registerFunction(c lua.Call) {
	function := &Program{Library: e.loading}
	switch {
	case e.loading == nil:
		refuse(c, "redis.register_function can only be called on FUNCTION LOAD command")
	case len(c.Args) == 1 && c.Arg(1).Table() == nil:
		refuse(c, "calling redis.register_function with a single argument is only applicable to Lua table (representing named arguments).")
	case len(c.Args) == 1:
		function.describe(c, c.Table(1))
	case len(c.Args) == 2:
		function.Name = requireText(c, c.Arg(1), "first argument to redis.register_function must be a string")
		if function.function = c.Arg(2); function.function.Function() == nil {
			refuse(c, "second argument to redis.register_function must be a function")
		}
	default:
		refuse(c, "wrong number of arguments to redis.register_function")
	}
	if !isValidName(function.Name) {
		refuse(c, nameComplaint)
	}
	if _, isTaken := e.loading.names[function.Name]; isTaken {
		refuse(c, "Function already exists in the library")
	}
	e.loading.names[function.Name] = struct{}{}
	e.loading.Functions = append(e.loading.Functions, function)
}

func requireText(c lua.Call, value lua.Value, complaint string) string {
	text, isText := value.ToText()
	if !isText {
		refuse(c, complaint)
	}
	c.SpendBytes(len(text))
	return text
}

// describe takes register_function's named arguments.
func (p *Program) describe(c lua.Call, arguments *lua.Table) {
	const given = " argument given to redis.register_function "
	isNamed := false
	for key, value := range arguments.All(c.Thread) {
		switch strings.ToLower(requireText(c, key, "named argument key given to redis.register_function is not a string")) {
		case "function_name":
			p.Name, isNamed = requireText(c, value, "function_name"+given+"must be a string"), true
		case "description":
			p.Description = new(requireText(c, value, "description"+given+"must be a string"))
		case "callback":
			if p.function = value; value.Function() == nil {
				refuse(c, "callback"+given+"must be a function")
			}
		case "flags":
			p.Flags = flagsIn(c, value.Table())
		default:
			refuse(c, "unknown argument given to redis.register_function")
		}
	}
	switch {
	case !isNamed:
		refuse(c, "redis.register_function must get a function name argument")
	case p.function.IsNil():
		refuse(c, "redis.register_function must get a callback argument")
	}
}

func flagsIn(c lua.Call, names *lua.Table) (flags Flags) {
	if names == nil {
		refuse(c, "flags argument to redis.register_function must be a table representing function flags")
	}
	for i := 1; !names.At(i).IsNil(); i++ {
		flag := flagNamed(strings.ToLower(names.At(i).Text()))
		if flags |= flag; flag == 0 {
			refuse(c, "unknown flag given")
		}
	}
	return flags
}
