package reach

import (
	"slices"

	"github.com/yuin/gopher-lua/ast"
)

// maxTexts is how many texts an expression may have before it counts as unknown.
const maxTexts = 32

type kind uint8

const (
	// unknown is anything but a table, a global or a function that has not escaped.
	unknown kind = iota
	text
	// table is KEYS or ARGV.
	table
	global
	closure
)

// value is one thing that an expression may be. Nil and the booleans are left out: they name no key and no command.
type value struct {
	kind     kind
	key      Key
	origin   Origin // of a table
	name     string // of a global, such as redis.call
	function *function
}

// values are all that an expression may be.
type values []value

var anything = values{{}}

func textOf(p piece) value { return value{kind: text, key: Key{pieces: [4]piece{p}, count: 1}} }

func (v value) literal() (string, bool) {
	k := v.key
	return k.pieces[0].text, v.kind == text && k.count == 1 && !k.IsPrefix && k.pieces[0].origin == literal
}

// with returns the union, and leaves both as they are.
func (vs values) with(others ...value) values {
	for _, v := range others {
		if v.kind == text && len(vs) >= maxTexts && !slices.Contains(vs, v) {
			v = value{}
		}
		if !slices.Contains(vs, v) {
			vs = append(slices.Clip(vs), v)
		}
	}
	return vs
}

// areAmong reports whether there are values, and all are globals with one of some names.
func (vs values) areAmong(names ...string) bool {
	return len(vs) > 0 && !slices.ContainsFunc(vs, func(v value) bool { return v.kind != global || !slices.Contains(names, v.name) })
}

func concatenate(head, tail value) value {
	if head.kind != text {
		return value{}
	}
	k, isAny := head.key, func(p piece) bool { return p.origin != literal && p.index == 0 }
	for _, p := range tail.key.pieces[:tail.key.count] {
		if k.IsPrefix = k.IsPrefix || k.count == len(k.pieces) || isAny(p) && slices.ContainsFunc(k.pieces[:k.count], isAny); !k.IsPrefix {
			k.pieces[k.count] = p
			k.count++
		}
	}
	k.IsPrefix = k.IsPrefix || tail.kind != text || tail.key.IsPrefix
	return value{kind: text, key: k}
}

// list is the values of some arguments or results. Any number of rest may follow the fixed ones.
type list struct {
	fixed []values
	rest  values
}

func one(vs values) list { return list{fixed: []values{vs}} }

func (l list) at(index int) values {
	if index < len(l.fixed) {
		return l.fixed[index]
	}
	return l.rest
}

// variable is a local one, with all that it is ever given.
type variable struct {
	values values
	owner  *function
	// isLasting says that a library makes it as it is loaded.
	isLasting bool
}

// scope is a chain of the visible variables, the innermost first.
type scope struct {
	name     string
	variable *variable
	outer    *scope
}

func (s *scope) find(name string) *variable {
	for ; s != nil; s = s.outer {
		if s.name == name {
			return s.variable
		}
	}
	return nil
}

// function is one place in the source that makes closures.
type function struct {
	code       *ast.FunctionExpr
	scope      *scope
	parameters []*variable
	// result is the first. The others escape, and returnsMany says that there are any.
	result      variable
	returnsMany bool
	escaped     bool
	// isNested is false at the top of the source.
	isNested bool
	// pass is the latest in which its body has been followed. One that nothing can call never is.
	pass int
}
