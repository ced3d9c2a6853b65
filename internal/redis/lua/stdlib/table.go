package stdlib

import (
	"sort"

	"keyway/internal/redis/lua"
)

func tableLibrary() Library {
	return Library{
		"concat":   concat,
		"foreach":  forEach,
		"foreachi": forEachElement,
		"getn":     func(c lua.Call) { c.Push(lua.Int(c.Table(1).Len())) },
		"insert":   insert,
		"maxn":     largestIndex,
		"remove":   remove,
		"setn":     func(c lua.Call) { c.Table(1); c.Failf("'setn' is obsolete") },
		"sort":     sortElements,
	}
}

func concat(c lua.Call) {
	separator, table := c.TextOr(2, ""), c.Table(1)
	var joined []byte
	for i, last := c.IntOr(3, 1), c.IntOr(4, table.Len()); i <= last; i++ {
		c.Spend(1)
		text, isText := table.At(i).ToText()
		if !isText {
			c.Failf("invalid value (%s) at index %d in table for 'concat'", table.At(i).Kind(), i)
		}
		if joined = c.Append(joined, text); i < last {
			joined = c.Append(joined, separator)
		}
	}
	c.Push(lua.OwnedString(joined))
}

func forEach(c lua.Call) {
	table, visit := c.Table(1), c.OfKind(2, lua.KindFunction)
	for key, value := range table.All(c.Thread) {
		if result := c.Call(visit, key, value); !result.IsNil() {
			c.Push(result)
			return
		}
	}
}

func forEachElement(c lua.Call) {
	table, visit := c.Table(1), c.OfKind(2, lua.KindFunction)
	for i := range table.Len() {
		if result := c.Call(visit, lua.Int(i+1), table.At(i+1)); !result.IsNil() {
			c.Push(result)
			return
		}
	}
}

func setAt(c lua.Call, table *lua.Table, index int, value lua.Value) {
	c.Spend(1)
	c.RawSet(table, lua.Int(index), value)
}

func insert(c lua.Call) {
	table := c.Table(1)
	position := table.Len() + 1
	switch len(c.Args) {
	case 2:
	case 3:
		wanted := c.Int(2)
		for ; position > wanted; position-- {
			setAt(c, table, position, table.At(position-1))
		}
		position = wanted
	default:
		c.Failf("wrong number of arguments to 'insert'")
	}
	setAt(c, table, position, c.Arg(len(c.Args)))
}

func remove(c lua.Call) {
	table := c.Table(1)
	last := table.Len()
	position := c.IntOr(2, last)
	if position < 1 || position > last {
		return
	}
	c.Push(table.At(position))
	for ; position < last; position++ {
		setAt(c, table, position, table.At(position+1))
	}
	setAt(c, table, last, lua.Nil())
}

func largestIndex(c lua.Call) {
	var largest float64
	for key := range c.Table(1).All(c.Thread) {
		if key.Kind() == lua.KindNumber {
			largest = max(largest, key.Float())
		}
	}
	c.Push(lua.Number(largest))
}

// sorter sorts a table in place. Package sort stays in bounds whatever the order
// function answers.
type sorter struct {
	call   lua.Call
	table  *lua.Table
	length int
	order  lua.Value
}

func sortElements(c lua.Call) {
	s := &sorter{call: c, table: c.Table(1), length: c.Table(1).Len()}
	if !c.Arg(2).IsNil() {
		s.order = c.OfKind(2, lua.KindFunction)
	}
	sort.Sort(s)
}

func (s *sorter) Len() int { return s.length }

func (s *sorter) Less(i, j int) bool {
	a, b := s.table.At(i+1), s.table.At(j+1)
	if s.call.Spend(1); s.order.IsNil() {
		return s.call.Less(a, b)
	}
	return s.call.Call(s.order, a, b).Truth()
}

func (s *sorter) Swap(i, j int) {
	a, b := s.table.At(i+1), s.table.At(j+1)
	setAt(s.call, s.table, i+1, b)
	setAt(s.call, s.table, j+1, a)
}
