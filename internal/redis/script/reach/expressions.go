package reach

import (
	"slices"
	"strconv"
	"strings"

	"github.com/yuin/gopher-lua/ast"
)

const (
	callName          = "redis.call"
	protectedCallName = "redis.pcall"
	registerName      = "redis.register_function"
)

// harmless are functions with one result, which neither keep nor change their arguments.
var harmless = []string{"type", "tonumber", "tostring", "table.concat", "table.getn", "cjson.encode", "cmsgpack.pack", "string.format"}

func (a *analysis) value(expression ast.Expr, in *scope) values {
	switch e := expression.(type) {
	case *ast.NilExpr, *ast.TrueExpr, *ast.FalseExpr:
		return nil
	case *ast.StringExpr:
		return values{textOf(piece{origin: literal, text: e.Value})}
	case *ast.NumberExpr: // Lua has its own way to print any other.
		if number, err := strconv.ParseInt(e.Value, 10, 32); err == nil && strconv.FormatInt(number, 10) == e.Value {
			return values{textOf(piece{origin: literal, text: e.Value})}
		}
	case *ast.IdentExpr:
		return a.name(e.Value, in)
	case *ast.AttrGetExpr:
		return a.index(a.value(e.Object, in), a.value(e.Key, in))
	case *ast.FunctionExpr:
		return a.closure(e, in)
	case *ast.FuncCallExpr:
		return a.call(e, in).at(0)
	case *ast.LogicalOpExpr:
		if left := a.value(e.Lhs, in); e.Operator == "or" {
			return left.with(a.value(e.Rhs, in)...)
		}
		return a.value(e.Rhs, in)
	case *ast.StringConcatOpExpr:
		return a.concatenation(a.value(e.Lhs, in), a.value(e.Rhs, in))
	case *ast.ArithmeticOpExpr: // A metamethod would get the operands.
		a.escape(a.value(e.Lhs, in), a.value(e.Rhs, in))
	case *ast.RelationalOpExpr:
		a.list([]ast.Expr{e.Lhs, e.Rhs}, in)
		return nil
	case *ast.UnaryNotOpExpr:
		a.value(e.Expr, in)
		return nil
	case *ast.UnaryMinusOpExpr:
		a.value(e.Expr, in)
	case *ast.UnaryLenOpExpr:
		a.value(e.Expr, in)
	case *ast.TableExpr:
		a.state.hasTables = a.state.hasTables || a.state.loading
		for _, field := range e.Fields {
			if a.escape(a.value(field.Value, in)); field.Key != nil {
				a.escape(a.value(field.Key, in))
			}
		}
	}
	return anything
}

func (a *analysis) list(expressions []ast.Expr, in *scope) (l list) {
	for i, expression := range expressions {
		isLast := i == len(expressions)-1
		if call, ok := expression.(*ast.FuncCallExpr); ok && isLast && !call.AdjustRet {
			results := a.call(call, in)
			return list{append(l.fixed, results.fixed...), results.rest}
		}
		if extra, ok := expression.(*ast.Comma3Expr); ok && isLast && !extra.AdjustRet {
			return list{l.fixed, anything}
		}
		l.fixed = append(l.fixed, a.value(expression, in))
	}
	return l
}

func (a *analysis) name(name string, in *scope) values {
	if local := in.find(name); local != nil {
		return local.values
	}
	switch name {
	case "KEYS":
		return values{{kind: table, origin: fromKeys}}
	case "ARGV":
		return values{{kind: table, origin: fromArguments}}
	case "server": // Valkey's name
		name = "redis"
	case "_G", "getfenv", "setfenv", "load", "loadstring", "debug":
		a.opaque = true
	case "setmetatable", "getmetatable", "newproxy":
		a.changed, a.hasMetatables = a.changed || !a.hasMetatables, true
	}
	return values{{kind: global, name: name}}
}

func (a *analysis) index(objects, keys values) (found values) {
	if a.escape(keys); slices.Contains(objects, value{}) { // Even true is a key there.
		found = anything
	}
	for _, key := range keys {
		word, isLiteral := key.literal()
		number, _ := strconv.Atoi(word)
		for _, object := range objects {
			if object.kind == global && isLiteral && !strings.Contains(object.name, ".") {
				found, a.asksRights = found.with(value{kind: global, name: object.name + "." + word}), a.asksRights || word == "acl_check_cmd"
			} else if isLiteral {
				found = found.with(a.elements(values{object}, max(number, 0))...)
			} else {
				found = found.with(a.elements(values{object}, 0)...)
			}
		}
	}
	return found
}

// elements returns what some tables may have at an index, or for 0 at any.
func (a *analysis) elements(tables values, index int) (found values) {
	for _, v := range tables {
		if v.kind == table {
			found = found.with(textOf(piece{origin: v.origin, index: index}))
		} else {
			a.escape(values{v})
			found = found.with(anything...)
		}
	}
	return found
}

func (a *analysis) concatenation(heads, tails values) (joined values) {
	if a.escape(heads, tails); a.hasMetatables && slices.Contains(heads.with(tails...), value{}) { // It may have __concat.
		return anything
	}
	for _, head := range heads {
		for _, tail := range tails {
			joined = joined.with(concatenate(head, tail))
		}
	}
	return joined
}

func (a *analysis) closure(code *ast.FunctionExpr, in *scope) values {
	if a.functions[code] == nil {
		f := &function{code: code, scope: in, isNested: a.current.code.ParList != nil}
		for _, name := range code.ParList.Names {
			f.scope = &scope{name, new(variable), f.scope}
			f.parameters = append(f.parameters, f.scope.variable)
		}
		if code.ParList.HasVargs {
			f.scope = &scope{"arg", &variable{values: anything}, f.scope}
		}
		a.functions[code] = f
	}
	return values{{kind: closure, function: a.functions[code]}}
}

func (a *analysis) call(e *ast.FuncCallExpr, in *scope) list {
	if e.Func == nil {
		a.escape(append(a.list(e.Args, in).fixed, a.value(e.Receiver, in))...)
		return list{rest: anything}
	}
	callees := a.value(e.Func, in)
	if len(callees) == 0 { // Nil so far: a later pass may know better.
		a.list(e.Args, in)
		return list{}
	}
	if callees.areAmong(registerName) {
		a.register(e.Args, in)
		return list{}
	}
	arguments, callsRedis := a.list(e.Args, in), callees.areAmong(callName, protectedCallName)
	a.sites = append(a.sites, site{e, callsRedis, arguments})
	switch {
	case callsRedis, callees.areAmong(harmless...):
		return one(anything)
	case callees.areAmong("unpack"):
		return list{rest: a.elements(arguments.at(0), 0)}
	}
	return a.invoke(callees, arguments)
}

func (a *analysis) invoke(callees values, arguments list) list {
	results := one(nil)
	for _, callee := range callees {
		if f := callee.function; f != nil {
			if a.enter(f, arguments); f.returnsMany {
				results.rest = anything
			}
			results.fixed[0] = results.fixed[0].with(f.result.values...)
		} else {
			a.escape(append(slices.Clip(arguments.fixed), values{callee})...)
			results.fixed[0], results.rest = results.fixed[0].with(anything...), anything
			a.state.hasTables = a.state.hasTables || a.state.loading
		}
	}
	return results
}

// register follows a library's function, if it may be the one that is called.
func (a *analysis) register(arguments []ast.Expr, in *scope) {
	var names, callbacks values
	if named, ok := firstTable(arguments); ok {
		for _, field := range named.Fields {
			given := a.value(field.Value, in)
			switch key, _ := field.Key.(*ast.StringExpr); {
			case key == nil:
				a.escapes = true
			case strings.EqualFold(key.Value, "function_name"):
				names = names.with(given...)
			case strings.EqualFold(key.Value, "callback"):
				callbacks = callbacks.with(given...)
			}
		}
	} else if given := a.list(arguments, in); len(given.fixed) == 2 {
		names, callbacks = given.fixed[0], given.fixed[1]
	} else {
		a.escape(given.fixed...)
	}
	if slices.ContainsFunc(names, func(v value) bool { name, ok := v.literal(); return !ok || a.isCalled(name) }) {
		a.callbacks = a.callbacks.with(callbacks...)
	}
}

func firstTable(arguments []ast.Expr) (*ast.TableExpr, bool) {
	if len(arguments) != 1 {
		return nil, false
	}
	named, ok := arguments[0].(*ast.TableExpr)
	return named, ok
}
