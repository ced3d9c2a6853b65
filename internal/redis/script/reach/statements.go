package reach

import (
	"slices"

	"github.com/yuin/gopher-lua/ast"

	"keyway/internal/redis/lua"
)

// maxPasses bounds the work. A script that needs more is taken to do anything.
const maxPasses = 32

// analysis goes over a script again and again, until no variable gains a value.
//
// A value escapes when it goes where it cannot be followed: into a table, or to a function of Lua's. From
// then on it may come back as any unknown value, and all that can be done with it is assumed.
type analysis struct {
	statements []ast.Stmt
	// isCalled picks the functions of a library that count.
	isCalled  func(name string) bool
	variables map[declaration]*variable
	functions map[*ast.FunctionExpr]*function
	pass      int
	changed   bool
	// current is the function whose body is being followed, and callbacks are a library's that wait for their turn.
	current   *function
	callbacks values
	state     libraryState

	// sites are the calls of the latest pass.
	sites []site
	// altered are the tables among KEYS and ARGV that have escaped.
	altered                                    []Origin
	escapes, opaque, hasMetatables, asksRights bool
}

// libraryState tells whether one call of a library's function can leave a key or a closure for the next.
type libraryState struct {
	// loading is set while the library's own code is followed.
	loading                                  bool
	hasTables, losesClosures, assignsOutside bool
}

func (s libraryState) isShared() bool { return s.assignsOutside || s.hasTables && s.losesClosures }

type declaration struct {
	node  ast.PositionHolder
	index int
}

type site struct {
	call       *ast.FuncCallExpr
	callsRedis bool
	arguments  list
}

func follow(statements []ast.Stmt, isCalled func(string) bool) *analysis {
	a := &analysis{statements: statements, isCalled: isCalled, variables: map[declaration]*variable{}, functions: map[*ast.FunctionExpr]*function{}, changed: true}
	chunk := &function{code: &ast.FunctionExpr{Stmts: statements}}
	for a.changed && a.pass < maxPasses {
		a.pass, a.changed, a.sites = a.pass+1, false, a.sites[:0]
		a.current, a.callbacks, a.state.loading = chunk, nil, true
		a.block(statements, nil)
		a.state.loading = false
		a.invoke(a.callbacks, list{fixed: []values{{{kind: table, origin: fromKeys}}, {{kind: table, origin: fromArguments}}}})
	}
	a.opaque = a.opaque || a.changed
	a.escapes = a.escapes || a.opaque
	return a
}

// doubts reports whether a key comes from a table that the script may have changed.
func (a *analysis) doubts(k Key) bool {
	return slices.ContainsFunc(k.pieces[:k.count], func(p piece) bool { return slices.Contains(a.altered, p.origin) })
}

func (a *analysis) give(to *variable, given values) {
	if all := to.values.with(given...); len(all) > len(to.values) {
		to.values, a.changed = all, true
	}
}

func (a *analysis) declare(in *scope, name string, at declaration, given values) *scope {
	if a.variables[at] == nil {
		a.variables[at] = &variable{owner: a.current}
	}
	a.variables[at].isLasting = a.variables[at].isLasting || a.state.loading
	a.give(a.variables[at], given)
	return &scope{name, a.variables[at], in}
}

func (a *analysis) escape(all ...values) {
	for _, vs := range all {
		for _, v := range vs {
			switch {
			case v.kind == table && !slices.Contains(a.altered, v.origin):
				a.altered = append(a.altered, v.origin)
			case v.kind == global && slices.Contains([]string{"redis", callName, protectedCallName, registerName}, v.name):
				a.escapes = true
			case v.kind == closure:
				if !v.function.escaped {
					v.function.escaped, a.changed = true, true
				}
				a.state.losesClosures = a.state.losesClosures || v.function.isNested
				a.enter(v.function, list{rest: anything})
			}
		}
	}
}

// enter follows a call of a function.
func (a *analysis) enter(f *function, arguments list) {
	for i, parameter := range f.parameters {
		a.give(parameter, arguments.at(i))
	}
	if f.code.ParList.HasVargs {
		a.escape(arguments.fixed[min(len(f.parameters), len(arguments.fixed)):]...)
	}
	if f.pass == a.pass {
		return
	}
	caller := a.current
	f.pass, a.current = a.pass, f
	for _, parameter := range f.parameters {
		parameter.owner, parameter.isLasting = f, parameter.isLasting || a.state.loading
	}
	if a.block(f.code.Stmts, f.scope); f.escaped {
		a.escape(f.result.values)
	}
	a.current = caller
}

// block returns the scope at its end.
func (a *analysis) block(statements []ast.Stmt, in *scope) *scope {
	for _, statement := range statements {
		switch s := statement.(type) {
		case *ast.LocalAssignStmt:
			in = a.local(s, in)
		case *ast.AssignStmt:
			given := a.list(s.Rhs, in)
			for i, target := range s.Lhs {
				a.assign(target, given.at(i), in)
			}
		case *ast.FuncDefStmt:
			if s.Name.Func != nil {
				a.assign(s.Name.Func, a.closure(s.Func, in), in)
			} else {
				a.escape(a.value(s.Name.Receiver, in), a.closure(s.Func, &scope{"self", &variable{values: anything}, in}))
			}
		case *ast.FuncCallStmt:
			a.value(s.Expr, in)
		case *ast.DoBlockStmt:
			a.block(s.Stmts, in)
		case *ast.WhileStmt:
			a.value(s.Condition, in)
			a.block(s.Stmts, in)
		case *ast.RepeatStmt:
			a.value(s.Condition, a.block(s.Stmts, in))
		case *ast.IfStmt:
			a.value(s.Condition, in)
			a.block(s.Then, in)
			a.block(s.Else, in)
		case *ast.NumberForStmt:
			a.list(slices.DeleteFunc([]ast.Expr{s.Init, s.Limit, s.Step}, func(e ast.Expr) bool { return e == nil }), in)
			a.block(s.Stmts, a.declare(in, s.Name, declaration{s, 0}, anything))
		case *ast.GenericForStmt:
			a.block(s.Stmts, a.iterate(s, in))
		case *ast.ReturnStmt:
			of, results := a.current, a.list(s.Exprs, in)
			if a.give(&of.result, results.at(0)); !of.returnsMany && (len(results.fixed) > 1 || results.rest != nil) {
				of.returnsMany, a.changed = true, true
			}
			a.escape(results.fixed[min(1, len(results.fixed)):]...)
		}
	}
	return in
}

func (a *analysis) local(s *ast.LocalAssignStmt, in *scope) *scope {
	if lua.IsLocalFunction(s) {
		in = a.declare(in, s.Names[0], declaration{s, 0}, nil)
		a.give(in.variable, a.value(s.Exprs[0], in))
		return in
	}
	given := a.list(s.Exprs, in)
	for i, name := range s.Names {
		in = a.declare(in, name, declaration{s, i}, given.at(i))
	}
	return in
}

func (a *analysis) assign(target ast.Expr, given values, in *scope) {
	switch t := target.(type) {
	case *ast.AttrGetExpr:
		a.escape(a.value(t.Object, in), a.value(t.Key, in), given)
	case *ast.IdentExpr:
		if local := in.find(t.Value); local != nil {
			a.give(local, given)
			a.state.assignsOutside = a.state.assignsOutside || local.isLasting && local.owner != a.current
		} else { // Redis 7 refuses this, but an older one lets it replace KEYS or unpack.
			a.escape(given)
			a.escapes = true
		}
	}
}

// iterate returns the scope of a loop's body.
func (a *analysis) iterate(s *ast.GenericForStmt, in *scope) *scope {
	given, body := list{rest: anything}, in
	first, isCall := s.Exprs[0].(*ast.FuncCallExpr)
	if name, isName := nameOf(first); isCall && isName && len(s.Exprs) == 1 && a.name(name, in).areAmong("ipairs", "pairs") {
		given.fixed = []values{anything, a.elements(a.list(first.Args, in).at(0), 0)}
	} else {
		a.escape(a.list(s.Exprs, in).fixed...)
	}
	for i, name := range s.Names {
		body = a.declare(body, name, declaration{s, i}, given.at(i))
	}
	return body
}

// nameOf returns the variable that a call calls, if it is that simple.
func nameOf(call *ast.FuncCallExpr) (string, bool) {
	if call != nil {
		if name, ok := call.Func.(*ast.IdentExpr); ok {
			return name.Value, true
		}
	}
	return "", false
}
