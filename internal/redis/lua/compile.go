package lua

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"
)

const (
	// MaxSourceBytes bounds a chunk, whose tree is about a hundred times its size.
	MaxSourceBytes = 4 << 20
	// maxNesting bounds the depth of a chunk's tree, in which a + b + c nests too.
	maxNesting = 1000
	// maxLocals and maxUpvalues are Lua 5.1's, for each function.
	maxLocals   = 200
	maxUpvalues = 60
)

// prototype is a compiled function.
type prototype struct {
	site       *site
	parameters []*variable
	isVariadic bool
	// arg is Lua 5.0's table of the extra arguments, if the body names it. It is nil
	// in a function that uses ... instead.
	arg       *variable
	usesExtra bool
	slots     int // for local variables
	weight    int // the deepest nesting in the body
	nodes     int // in the whole chunk; set only for its main function
	captures  []capture
	body      statement
}

// capture says where a new closure finds an upvalue in the enclosing function.
type capture struct {
	variable *variable
	upvalue  int // -1 if the variable is that function's own
}

// variable is a local variable. Whether a closure shares it is known only at the
// end of its scope, so the code that uses it asks when it runs.
type variable struct {
	name     string
	slot     int
	isShared bool
	isUsed   bool
}

// declare starts a new life of the variable, which earlier closures do not see.
func (v *variable) declare(t *Thread, value Value) {
	if v.isShared {
		value = newCell(value)
	}
	t.stack[t.base+v.slot] = value
}

// storage is valid until the stack grows.
func (v *variable) storage(t *Thread) *Value {
	slot := &t.stack[t.base+v.slot]
	if v.isShared {
		return slot.cell()
	}
	return slot
}

// compiler compiles one function.
type compiler struct {
	source    string
	globals   *Table
	enclosing *compiler
	code      *prototype
	visible   []*variable
	loops     int
	// nesting counts from the top of the chunk, and was outerNesting at the function.
	nesting, outerNesting int
	// steps is the cost of the current block so far.
	steps int
	// nodes counts those of the whole chunk.
	nodes *int
}

// Compile returns a chunk as a function whose global variables are in globals. A
// name that starts with @ is shown in errors without it. The function keeps
// hints, so only one machine may run it.
func Compile(name, source string, globals *Table) (chunk Value, err error) {
	code := withoutLastComment(source)
	statements, err := parseSource(name, code)
	if err != nil && len(code) < len(source) && len(source) <= MaxSourceBytes {
		statements, err = parseSource(name, source)
	}
	if err != nil {
		return chunk, err
	}
	return compileTree(name, statements, globals)
}

func compileTree(name string, statements []ast.Stmt, globals *Table) (chunk Value, err error) {
	defer func() {
		if failure := caught(recover()); failure != nil {
			err = errors.New(failure.Value.Text())
		}
	}()
	top := compiler{source: name, globals: globals, nodes: new(int)}
	main := &ast.FunctionExpr{ParList: &ast.ParList{HasVargs: true}, Stmts: statements}
	main.SetLine(1)
	compiled := top.prototype(main)
	compiled.nodes = *top.nodes
	return (&Function{code: compiled}).Value(), nil
}

// Parse returns the tree of a chunk that [Compile] would take.
func Parse(source string) ([]ast.Stmt, error) {
	statements, err := parseSource("", source)
	if err == nil {
		_, err = compileTree("", statements, &Table{})
	}
	return statements, err
}

func parseSource(name, source string) ([]ast.Stmt, error) {
	if len(source) > MaxSourceBytes {
		return nil, fmt.Errorf("%s: the source is longer than %d bytes", displayName(name), MaxSourceBytes)
	}
	statements, err := parse.Parse(strings.NewReader(source), name)
	if err != nil {
		return nil, syntaxError(name, source, err)
	}
	return statements, nil
}

// withoutLastComment drops a last line that is a comment, and so adds nothing to the tree. A transaction's
// record is such a line, and the parser is slow to skip it. Should it only look like one, within a string, what is left does not parse.
func withoutLastComment(source string) string {
	trimmed := strings.TrimRight(source, "\r\n")
	start := strings.LastIndexByte(trimmed, '\n') + 1
	if line := trimmed[start:]; strings.HasPrefix(line, "--") && !strings.HasPrefix(line, "--[") && !strings.Contains(line, "\r") {
		return source[:start]
	}
	return source
}

// CodeBytes estimates the memory of what [Compile] has returned, apart from its names and strings.
func CodeBytes(chunk Value) int {
	const bytesPerNode = 96
	return chunk.Function().code.nodes * bytesPerNode
}

// syntaxError puts the parser's complaint in Lua's form.
func syntaxError(name, source string, err error) error {
	var failure *parse.Error
	if !errors.As(err, &failure) {
		return fmt.Errorf("%s: %w", displayName(name), err)
	}
	const maxTokenBytes = 80
	line, token := failure.Pos.Line, failure.Token
	if line == parse.EOF {
		line, token = 1+strings.Count(source, "\n"), "<eof>"
	}
	complaint := failure.Message
	if strings.HasPrefix(complaint, "syntax error") || complaint == "Invalid token" {
		complaint = "unexpected symbol"
	}
	return fmt.Errorf("%s:%d: %s near '%s'", displayName(name), line, complaint, token[:min(len(token), maxTokenBytes)])
}

func (c *compiler) fail(node ast.PositionHolder, format string, operands ...any) {
	panic(&Error{Value: String(c.site(node).prefix() + fmt.Sprintf(format, operands...))})
}

func (c *compiler) site(node ast.PositionHolder, operands ...ast.Expr) *site {
	at := &site{Place: Place{c.source, node.Line()}}
	for i, expr := range operands {
		at.operands[i] = c.describe(expr)
	}
	return at
}

func (c *compiler) describe(node ast.Expr) operand {
	switch node := node.(type) {
	case *ast.IdentExpr:
		role := local
		for scope := c; scope != nil; scope, role = scope.enclosing, upvalue {
			if scope.findLocal(node.Value) != nil {
				return operand{role, node.Value}
			}
		}
		return operand{global, node.Value}
	case *ast.AttrGetExpr:
		if key, isConstant := node.Key.(*ast.StringExpr); isConstant {
			return operand{field, key.Value}
		}
		return operand{field, "?"}
	}
	return operand{}
}

// descend accounts for a node. The caller defers ascend.
func (c *compiler) descend(node ast.PositionHolder) {
	c.steps++
	*c.nodes++
	if c.nesting++; c.nesting > maxNesting {
		c.fail(node, "chunk has too many syntax levels")
	}
	c.code.weight = max(c.code.weight, c.nesting-c.outerNesting)
}

func (c *compiler) ascend() { c.nesting-- }

func (c *compiler) prototype(node *ast.FunctionExpr) *prototype {
	code := &prototype{site: c.site(node), isVariadic: node.ParList.HasVargs}
	inner := compiler{source: c.source, globals: c.globals, enclosing: c, code: code, nesting: c.nesting, outerNesting: c.nesting, nodes: c.nodes}
	code.parameters = inner.declare(node, node.ParList.Names...)
	if isChunk := c.code == nil; code.isVariadic && !isChunk {
		code.arg = inner.declare(node, "arg")[0]
	}
	if code.body = inner.block(node, node.Stmts); code.arg != nil && !code.arg.isUsed {
		code.arg = nil
	}
	return code
}

func (c *compiler) closure(node *ast.FunctionExpr) expression {
	code := c.prototype(node)
	c.steps += len(code.captures)
	return func(t *Thread) Value {
		upvalues := make([]*Value, len(code.captures))
		for i, from := range code.captures {
			if from.upvalue < 0 {
				upvalues[i] = from.variable.storage(t)
			} else {
				upvalues[i] = t.function.upvalues[from.upvalue]
			}
		}
		return (&Function{code: code, upvalues: upvalues}).Value()
	}
}

func (c *compiler) declare(node ast.PositionHolder, names ...string) []*variable {
	if len(c.visible)+len(names) > maxLocals {
		c.fail(node, "function at line %d has more than %d local variables", c.code.site.Line, maxLocals)
	}
	variables := make([]*variable, len(names))
	for i, name := range names {
		variables[i] = &variable{name: name, slot: len(c.visible)}
		c.visible = append(c.visible, variables[i])
	}
	c.code.slots = max(c.code.slots, len(c.visible))
	return variables
}

// closeScope forgets the variables after the first count.
func (c *compiler) closeScope(count int) { c.visible = c.visible[:count] }

func (c *compiler) findLocal(name string) *variable {
	for _, v := range slices.Backward(c.visible) {
		if v.name == name {
			v.isUsed = true
			return v
		}
	}
	return nil
}

// findUpvalue returns a name's index among the function's upvalues, or -1.
func (c *compiler) findUpvalue(node *ast.IdentExpr) int {
	if c.enclosing == nil {
		return -1
	}
	from := capture{c.enclosing.findLocal(node.Value), -1}
	if from.variable != nil {
		from.variable.isShared = true
	} else if from.upvalue = c.enclosing.findUpvalue(node); from.upvalue < 0 {
		return -1
	}
	if index := slices.Index(c.code.captures, from); index >= 0 {
		return index
	}
	if len(c.code.captures) == maxUpvalues {
		c.fail(node, "function at line %d has more than %d upvalues", c.code.site.Line, maxUpvalues)
	}
	c.code.captures = append(c.code.captures, from)
	return len(c.code.captures) - 1
}
