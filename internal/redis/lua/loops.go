package lua

import "github.com/yuin/gopher-lua/ast"

// loopBody compiles a body whose variables stay in scope.
func (c *compiler) loopBody(owner ast.PositionHolder, nodes []ast.Stmt) statement {
	c.loops++
	defer func() { c.loops-- }()
	return c.sequence(owner, nodes)
}

// loopCondition pays for itself, since no block around it does so each time.
func (c *compiler) loopCondition(node ast.Expr) func(*Thread) bool {
	before := c.steps
	at, condition := c.site(node), c.expression(node)
	steps := (c.steps - before) / 2
	return func(t *Thread) bool {
		t.spendAt(at, steps)
		return condition(t).Truth()
	}
}

// afterLoop is how a loop ends that its body has left.
func (f flow) afterLoop() flow {
	if f == broke {
		return proceed
	}
	return f
}

func (c *compiler) whileLoop(node *ast.WhileStmt) statement {
	defer c.closeScope(len(c.visible))
	holds := c.loopCondition(node.Condition)
	body := c.loopBody(node, node.Stmts)
	return func(t *Thread) flow {
		for holds(t) {
			if ending := body(t); ending != proceed {
				return ending.afterLoop()
			}
		}
		return proceed
	}
}

func (c *compiler) repeatLoop(node *ast.RepeatStmt) statement {
	defer c.closeScope(len(c.visible))
	body := c.loopBody(node, node.Stmts)
	isDone := c.loopCondition(node.Condition)
	return func(t *Thread) flow {
		for {
			if ending := body(t); ending != proceed || isDone(t) {
				return ending.afterLoop()
			}
		}
	}
}

func (c *compiler) countingLoop(node *ast.NumberForStmt) statement {
	defer c.closeScope(len(c.visible))
	at, first, last, stride := c.site(node), c.expression(node.Init), c.expression(node.Limit), constant(Int(1))
	if node.Step != nil {
		stride = c.expression(node.Step)
	}
	counter := c.declare(node, node.Name)[0]
	body := c.loopBody(node, node.Stmts)
	return func(t *Thread) flow {
		from, to, by := first(t), last(t), stride(t)
		i, limit, step := t.loopNumber(at, from, "initial value"), t.loopNumber(at, to, "limit"), t.loopNumber(at, by, "step")
		// Lua steps back once before it starts, and the rounding of that shows.
		for i = i - step + step; step > 0 && i <= limit || step <= 0 && i >= limit; i += step {
			counter.declare(t, Number(i))
			if ending := body(t); ending != proceed {
				return ending.afterLoop()
			}
		}
		return proceed
	}
}

func (t *Thread) loopNumber(at *site, value Value, what string) float64 {
	t.spendAt(at, len(value.Text())/bytesPerStep)
	number, ok := value.ToNumber()
	if !ok {
		t.failAt(at, "'for' %s must be a number", what)
	}
	return number
}

func (c *compiler) iteratingLoop(node *ast.GenericForStmt) statement {
	defer c.closeScope(len(c.visible))
	at, push := c.site(node), c.list(node.Exprs)
	variables := c.declare(node, node.Names...)
	body := c.loopBody(node, node.Stmts)
	return func(t *Thread) flow {
		start := len(t.stack)
		push(t)
		t.adjust(start + 3)
		iterator, state, control := t.stack[start], t.stack[start+1], t.stack[start+2]
		for t.stack = t.stack[:start]; ; {
			t.Return(state, control)
			if t.invoke(at, iterator, start); len(t.stack) == start || t.stack[start].IsNil() {
				t.stack = t.stack[:start]
				return proceed
			}
			control = t.stack[start]
			t.declareFrom(start, variables)
			if ending := body(t); ending != proceed {
				return ending.afterLoop()
			}
		}
	}
}
