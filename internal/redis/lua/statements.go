package lua

import (
	"slices"

	"github.com/yuin/gopher-lua/ast"
)

// flow is how a statement ended.
type flow uint8

const (
	proceed flow = iota
	broke
	returned   // with the results from Thread.resultsAt on
	tailCalled // with the arguments there
)

type statement func(*Thread) flow

func (c *compiler) block(owner ast.PositionHolder, nodes []ast.Stmt) statement {
	defer c.closeScope(len(c.visible))
	return c.sequence(owner, nodes)
}

// sequence is a block whose variables stay in scope. It pays for its statements
// in advance, and even if it has none, so that every loop reaches a checkpoint.
func (c *compiler) sequence(owner ast.PositionHolder, nodes []ast.Stmt) statement {
	outerSteps := c.steps
	c.steps = 0
	statements := make([]statement, len(nodes))
	for i, node := range nodes {
		statements[i] = c.statement(node)
	}
	at, steps := c.site(owner), 1+c.steps/2
	c.steps = outerSteps
	return func(t *Thread) flow {
		t.spendAt(at, steps)
		for _, run := range statements {
			if ending := run(t); ending != proceed {
				return ending
			}
		}
		return proceed
	}
}

func (c *compiler) statement(node ast.Stmt) statement {
	c.descend(node)
	defer c.ascend()
	switch node := node.(type) {
	case *ast.LocalAssignStmt:
		return c.locals(node)
	case *ast.AssignStmt:
		return c.assignment(node.Lhs, node.Rhs)
	case *ast.FuncDefStmt:
		return c.definition(node)
	case *ast.FuncCallStmt:
		call := c.expression(node.Expr)
		return func(t *Thread) flow {
			call(t)
			return proceed
		}
	case *ast.DoBlockStmt:
		return c.block(node, node.Stmts)
	case *ast.IfStmt:
		return c.conditional(node)
	case *ast.WhileStmt:
		return c.whileLoop(node)
	case *ast.RepeatStmt:
		return c.repeatLoop(node)
	case *ast.NumberForStmt:
		return c.countingLoop(node)
	case *ast.GenericForStmt:
		return c.iteratingLoop(node)
	case *ast.ReturnStmt:
		return c.returning(node)
	case *ast.BreakStmt:
		if c.loops == 0 {
			c.fail(node, "no loop to break")
		}
		return func(*Thread) flow { return broke }
	}
	c.fail(node, "Lua 5.1 has no goto or labels")
	return nil
}

// IsLocalFunction tells "local function f", which sees itself, from "local f = function", which
// does not. The parser shows the difference only by giving the first a last line.
func IsLocalFunction(node *ast.LocalAssignStmt) bool { return node.LastLine() != 0 }

func (c *compiler) locals(node *ast.LocalAssignStmt) statement {
	if IsLocalFunction(node) {
		v := c.declare(node, node.Names...)[0]
		closure := c.expression(node.Exprs[0])
		return func(t *Thread) flow {
			v.declare(t, Value{})
			function := closure(t)
			*v.storage(t) = function
			return proceed
		}
	}
	if len(node.Names) == 1 && len(node.Exprs) == 1 {
		value := c.expression(node.Exprs[0])
		v := c.declare(node, node.Names...)[0]
		return func(t *Thread) flow {
			v.declare(t, value(t))
			return proceed
		}
	}
	push := c.list(node.Exprs)
	variables := c.declare(node, node.Names...)
	return func(t *Thread) flow {
		start := len(t.stack)
		push(t)
		t.declareFrom(start, variables)
		return proceed
	}
}

// declareFrom pops the values from start on into new variables.
func (t *Thread) declareFrom(start int, variables []*variable) {
	t.adjust(start + len(variables))
	for i, v := range variables {
		v.declare(t, t.stack[start+i])
	}
	t.stack = t.stack[:start]
}

// target is the left side of an assignment. For a variable, object and key give nil.
type target struct {
	object, key expression
	store       func(t *Thread, object, key, value Value)
}

func (c *compiler) target(node ast.Expr) target {
	if node, isIndex := node.(*ast.AttrGetExpr); isIndex {
		return tableTarget(c.site(node, node.Object), c.expression(node.Object), c.expression(node.Key))
	}
	name, none := node.(*ast.IdentExpr), constant(Value{})
	if v := c.findLocal(name.Value); v != nil {
		return target{none, none, func(t *Thread, _, _, value Value) { *v.storage(t) = value }}
	}
	if index := c.findUpvalue(name); index >= 0 {
		return target{none, none, func(t *Thread, _, _, value Value) { *t.function.upvalues[index] = value }}
	}
	return tableTarget(c.site(node), constant(c.globals.Value()), constant(String(name.Value)))
}

func tableTarget(at *site, object, key expression) target {
	return target{object, key, func(t *Thread, object, key, value Value) { t.assign(at, object, key, value) }}
}

func (c *compiler) assignment(left, right []ast.Expr) statement {
	if len(left) == 1 && len(right) == 1 {
		return c.singleAssignment(left[0], c.expression(right[0]))
	}
	targets := make([]target, len(left))
	for i, node := range left {
		targets[i] = c.target(node)
	}
	push := c.list(right)
	return func(t *Thread) flow {
		start := len(t.stack)
		for _, to := range targets {
			t.Return(to.object(t), to.key(t))
		}
		values := len(t.stack)
		push(t)
		t.adjust(values + len(targets))
		for i, to := range slices.Backward(targets) {
			to.store(t, t.stack[start+2*i], t.stack[start+2*i+1], t.stack[values+i])
		}
		t.stack = t.stack[:start]
		return proceed
	}
}

func (c *compiler) singleAssignment(left ast.Expr, right expression) statement {
	if name, isName := left.(*ast.IdentExpr); isName {
		if v := c.findLocal(name.Value); v != nil {
			return func(t *Thread) flow {
				value := right(t)
				*v.storage(t) = value
				return proceed
			}
		}
	}
	to := c.target(left)
	return func(t *Thread) flow {
		to.store(t, to.object(t), to.key(t), right(t))
		return proceed
	}
}

func (c *compiler) definition(node *ast.FuncDefStmt) statement {
	name := node.Name.Func
	if name == nil {
		name = &ast.AttrGetExpr{Object: node.Name.Receiver, Key: &ast.StringExpr{Value: node.Name.Method}}
		name.SetLine(node.Line())
		node.Func.ParList.Names = slices.Insert(node.Func.ParList.Names, 0, "self")
	}
	return c.singleAssignment(name, c.expression(node.Func))
}

// conditional takes a whole chain of elseif, which the parser nests.
func (c *compiler) conditional(node *ast.IfStmt) statement {
	type branch struct {
		condition expression
		body      statement
	}
	var branches []branch
	for node != nil {
		branches = append(branches, branch{c.expression(node.Condition), c.block(node, node.Then)})
		owner, rest := node, node.Else
		if node = nil; len(rest) == 1 {
			node, _ = rest[0].(*ast.IfStmt)
		}
		if node == nil && len(rest) > 0 {
			branches = append(branches, branch{constant(Bool(true)), c.block(owner, rest)})
		}
	}
	return func(t *Thread) flow {
		for _, b := range branches {
			if b.condition(t).Truth() {
				return b.body(t)
			}
		}
		return proceed
	}
}

func (c *compiler) returning(node *ast.ReturnStmt) statement {
	if len(node.Exprs) == 1 {
		if node, isCall := node.Exprs[0].(*ast.FuncCallExpr); isCall && !node.AdjustRet {
			call := c.call(node)
			return func(t *Thread) flow {
				start := len(t.stack)
				t.tailCallee = call.prepare(t)
				t.tailSite, t.resultsAt = call.site, start
				return tailCalled
			}
		}
	}
	push := c.list(node.Exprs)
	return func(t *Thread) flow {
		start := len(t.stack)
		push(t)
		t.resultsAt = start
		return returned
	}
}
