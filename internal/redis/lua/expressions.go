package lua

import (
	"slices"
	"strings"

	"github.com/yuin/gopher-lua/ast"
)

// expression computes one value, and leaves the stack as it was.
type expression func(*Thread) Value

// pusher pushes any number of values.
type pusher func(*Thread)

func constant(value Value) expression { return func(*Thread) Value { return value } }

func (c *compiler) expression(node ast.Expr) expression {
	c.descend(node)
	defer c.ascend()
	switch node := node.(type) {
	case *ast.NilExpr:
		return constant(Value{})
	case *ast.TrueExpr:
		return constant(Bool(true))
	case *ast.FalseExpr:
		return constant(Bool(false))
	case *ast.StringExpr:
		return constant(String(node.Value))
	case *ast.NumberExpr:
		number, ok := ParseNumber(node.Value)
		if !ok {
			c.fail(node, "malformed number near '%s'", node.Value)
		}
		return constant(Number(number))
	case *ast.IdentExpr:
		return c.name(node)
	case *ast.AttrGetExpr:
		return c.index(node)
	case *ast.TableExpr:
		return c.table(node)
	case *ast.FunctionExpr:
		return c.closure(node)
	case *ast.FuncCallExpr:
		call := c.call(node)
		return func(t *Thread) Value {
			start := len(t.stack)
			t.invoke(call.site, call.prepare(t), start)
			return t.popFirst(start)
		}
	case *ast.Comma3Expr:
		push := c.extraArguments(node)
		return func(t *Thread) Value {
			start := len(t.stack)
			push(t)
			return t.popFirst(start)
		}
	}
	return c.operation(node)
}

func (c *compiler) operation(node ast.Expr) expression {
	switch node := node.(type) {
	case *ast.LogicalOpExpr:
		left, right, decisive := c.expression(node.Lhs), c.expression(node.Rhs), node.Operator == "or"
		return func(t *Thread) Value {
			if value := left(t); value.Truth() == decisive {
				return value
			}
			return right(t)
		}
	case *ast.RelationalOpExpr:
		return c.comparison(node)
	case *ast.StringConcatOpExpr:
		return c.concatenation(node)
	case *ast.ArithmeticOpExpr:
		return c.arithmetic(node)
	case *ast.UnaryMinusOpExpr:
		at, operand := c.site(node, node.Expr), c.expression(node.Expr)
		return func(t *Thread) Value {
			value := operand(t)
			if value.kind == KindNumber {
				return Number(-value.Float())
			}
			return t.calculate(at, negate, value, value)
		}
	case *ast.UnaryNotOpExpr:
		operand := c.expression(node.Expr)
		return func(t *Thread) Value { return Bool(!operand(t).Truth()) }
	case *ast.UnaryLenOpExpr:
		at, operand := c.site(node, node.Expr), c.expression(node.Expr)
		return func(t *Thread) Value { return t.length(at, operand(t)) }
	}
	c.fail(node, "unexpected symbol")
	return nil
}

func (c *compiler) name(node *ast.IdentExpr) expression {
	if v := c.findLocal(node.Value); v != nil {
		return func(t *Thread) Value { return *v.storage(t) }
	}
	if index := c.findUpvalue(node); index >= 0 {
		return func(t *Thread) Value { return *t.function.upvalues[index] }
	}
	return fieldOf(c.site(node), constant(c.globals.Value()), node.Value)
}

func fieldOf(at *site, object expression, name string) expression {
	position := 0
	return func(t *Thread) Value {
		from := object(t)
		if table := from.Table(); table != nil {
			if value := table.fieldNear(name, &position); !value.IsNil() || table.Meta == nil {
				return value
			}
		}
		return t.index(at, from, String(name))
	}
}

func (c *compiler) index(node *ast.AttrGetExpr) expression {
	at, object := c.site(node.Key, node.Object), c.expression(node.Object)
	if name, isConstant := node.Key.(*ast.StringExpr); isConstant {
		c.steps += len(name.Value) / bytesPerStep
		return fieldOf(at, object, name.Value)
	}
	key := c.expression(node.Key)
	return func(t *Thread) Value { return t.index(at, object(t), key(t)) }
}

func (c *compiler) arithmetic(node *ast.ArithmeticOpExpr) expression {
	at, left, right := c.site(node.Rhs, node.Lhs, node.Rhs), c.expression(node.Lhs), c.expression(node.Rhs)
	op := arithmetic(strings.Index("+-*/%^", node.Operator))
	return func(t *Thread) Value {
		a, b := left(t), right(t)
		if a.kind == KindNumber && b.kind == KindNumber {
			return Number(op.apply(a.Float(), b.Float()))
		}
		return t.calculate(at, op, a, b)
	}
}

func (c *compiler) comparison(node *ast.RelationalOpExpr) expression {
	at, left, right := c.site(node.Rhs), c.expression(node.Lhs), c.expression(node.Rhs)
	switch node.Operator {
	case "==":
		return func(t *Thread) Value { return Bool(t.equal(at, left(t), right(t))) }
	case "~=":
		return func(t *Thread) Value { return Bool(!t.equal(at, left(t), right(t))) }
	case "<":
		return func(t *Thread) Value { return Bool(t.less(at, left(t), right(t))) }
	case "<=":
		return func(t *Thread) Value { return Bool(t.lessOrEqual(at, left(t), right(t))) }
	case ">":
		return func(t *Thread) Value {
			a := left(t)
			return Bool(t.less(at, right(t), a))
		}
	}
	return func(t *Thread) Value {
		a := left(t)
		return Bool(t.lessOrEqual(at, right(t), a))
	}
}

// concatenation takes a whole chain, so that it makes one string.
func (c *compiler) concatenation(node *ast.StringConcatOpExpr) expression {
	var parts []expression
	var sites []*site
	var last ast.Expr
	for isChain := true; isChain; node, isChain = last.(*ast.StringConcatOpExpr) {
		parts, sites = append(parts, c.expression(node.Lhs)), append(sites, c.site(node, node.Lhs, node.Rhs))
		last = node.Rhs
	}
	parts = append(parts, c.expression(last))
	for _, at := range sites {
		at.Line = last.Line()
	}
	return func(t *Thread) Value {
		start := len(t.stack)
		for _, part := range parts {
			t.Push(part(t))
		}
		return t.concatenate(sites, start)
	}
}

// list compiles expressions of which the last gives all its values.
func (c *compiler) list(nodes []ast.Expr) pusher {
	var rest pusher
	if len(nodes) > 0 {
		if rest = c.multiple(nodes[len(nodes)-1]); rest != nil {
			nodes = nodes[:len(nodes)-1]
		}
	}
	singles := make([]expression, len(nodes))
	for i, node := range nodes {
		singles[i] = c.expression(node)
	}
	return func(t *Thread) {
		for _, single := range singles {
			t.Push(single(t))
		}
		if rest != nil {
			rest(t)
		}
	}
}

// multiple returns nil unless the node can have any number of values.
func (c *compiler) multiple(node ast.Expr) pusher {
	c.descend(node)
	defer c.ascend()
	if node, isCall := node.(*ast.FuncCallExpr); isCall && !node.AdjustRet {
		call := c.call(node)
		return func(t *Thread) {
			start := len(t.stack)
			t.invoke(call.site, call.prepare(t), start)
		}
	}
	if node, isExtra := node.(*ast.Comma3Expr); isExtra && !node.AdjustRet {
		return c.extraArguments(node)
	}
	return nil
}

func (c *compiler) extraArguments(node *ast.Comma3Expr) pusher {
	if !c.code.isVariadic {
		c.fail(node, "cannot use '...' outside a vararg function near '...'")
	}
	c.code.usesExtra = true
	return func(t *Thread) {
		t.Spend(t.base - t.extraAt)
		t.Return(t.stack[t.extraAt:t.base]...)
	}
}

type compiledCall struct {
	site *site
	// prepare pushes the arguments, and returns what to call.
	prepare expression
}

func (c *compiler) call(node *ast.FuncCallExpr) compiledCall {
	if node.Receiver == nil {
		callee, args := c.expression(node.Func), c.list(node.Args)
		at := c.site(node, node.Func)
		at.Line = max(at.Line, node.Func.LastLine())
		return compiledCall{at, func(t *Thread) Value {
			function := callee(t)
			args(t)
			return function
		}}
	}
	receiver, args := c.expression(node.Receiver), c.list(node.Args)
	lookup := fieldOf(c.site(node, node.Receiver), func(t *Thread) Value { return t.stack[len(t.stack)-1] }, node.Method)
	at := c.site(node)
	at.operands[0] = operand{method, node.Method}
	return compiledCall{at, func(t *Thread) Value {
		t.Push(receiver(t))
		function := lookup(t)
		args(t)
		return function
	}}
}

// table pushes the fields in the order written, and then stores them.
func (c *compiler) table(node *ast.TableExpr) expression {
	var nodes []ast.Expr
	var isKeyed []bool
	keyed := 0
	for _, field := range node.Fields {
		if isKeyed = append(isKeyed, field.Key != nil); field.Key != nil {
			nodes, keyed = append(nodes, field.Key), keyed+1
		}
		nodes = append(nodes, field.Value)
	}
	endsWithKeyed := len(isKeyed) > 0 && isKeyed[len(isKeyed)-1]
	if endsWithKeyed {
		nodes = append(nodes, &ast.NilExpr{}) // Keeps the last value to one.
	}
	at, push := c.site(node), c.list(nodes)
	return func(t *Thread) Value {
		start := len(t.stack)
		if push(t); endsWithKeyed {
			t.Drop()
		}
		table := t.buildTable(at, t.stack[start:], isKeyed, keyed)
		t.stack = t.stack[:start]
		return table.Value()
	}
}

func (t *Thread) buildTable(at *site, values []Value, isKeyed []bool, keyed int) *Table {
	t.Reserve(TableBytes + len(values)*ValueBytes)
	if keyed == 0 {
		return NewArray(slices.Clone(values))
	}
	table := &Table{array: make([]Value, len(values)-2*keyed), entries: make([]entry, 0, min(keyed, maxSearchedEntries))}
	table.spare = int32(roundUp(keyed) - keyed)
	listed := 0
	for field := 0; len(values) > 0; field++ {
		if field >= len(isKeyed) || !isKeyed[field] {
			table.array[listed], listed, values = values[0], listed+1, values[1:]
			continue
		}
		key, value := values[0], values[1]
		t.checkKey(at, key)
		switch values = values[2:]; {
		case arrayIndex(key) < uint(len(table.array)): // A listed element wins over a key that names it.
		case table.find(key) >= 0:
			table.Set(t, key, value)
		default:
			table.addEntry(t, entry{key, value})
		}
	}
	return table
}
