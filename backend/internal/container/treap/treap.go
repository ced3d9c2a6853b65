// Package treap is an ordered map. Its nodes form a search tree by key and a heap
// by random priority, which keeps every operation logarithmic in expectation,
// whatever keys a client picks.
package treap

import (
	"iter"
	"math/rand/v2"
	"unsafe"
)

// Key is a type with a total order.
type Key[K any] interface {
	// Compare is negative, zero or positive as the key is before, at or after other.
	Compare(other K) int
}

// Map holds pointers in the order of their keys. The zero value is empty. It must
// not change during an iteration.
type Map[K Key[K], V any] struct {
	root   *node[K, V]
	length int
}

type node[K Key[K], V any] struct {
	key         K
	value       *V
	left, right *node[K, V]
	priority    uint32
}

// Len returns the number of keys.
func (m *Map[K, V]) Len() int { return m.length }

// ItemBytes is the memory that one key takes, with the V that it points to.
func (*Map[K, V]) ItemBytes() int {
	var value V
	return int(unsafe.Sizeof(node[K, V]{}) + unsafe.Sizeof(value))
}

// Get returns the value at key, or nil.
func (m *Map[K, V]) Get(key K) *V {
	if n := *m.linkTo(key); n != nil {
		return n.value
	}
	return nil
}

func (m *Map[K, V]) linkTo(key K) **node[K, V] {
	link := &m.root
	for n := *link; n != nil; n = *link {
		switch order := key.Compare(n.key); {
		case order < 0:
			link = &n.left
		case order > 0:
			link = &n.right
		default:
			return link
		}
	}
	return link
}

// Add inserts a key that the map does not hold.
func (m *Map[K, V]) Add(key K, value *V) {
	fresh := &node[K, V]{key: key, value: value, priority: rand.Uint32()}
	link := &m.root
	for n := *link; n != nil && n.priority > fresh.priority; n = *link {
		if link = &n.right; key.Compare(n.key) < 0 {
			link = &n.left
		}
	}
	fresh.left, fresh.right = split(*link, key)
	*link = fresh
	m.length++
}

// Delete removes a key that the map holds.
func (m *Map[K, V]) Delete(key K) {
	link := m.linkTo(key)
	*link = join((*link).left, (*link).right)
	m.length--
}

func split[K Key[K], V any](n *node[K, V], key K) (before, after *node[K, V]) {
	switch {
	case n == nil:
		return nil, nil
	case n.key.Compare(key) < 0:
		n.right, after = split(n.right, key)
		return n, after
	default:
		before, n.left = split(n.left, key)
		return before, n
	}
}

func join[K Key[K], V any](before, after *node[K, V]) *node[K, V] {
	switch {
	case before == nil:
		return after
	case after == nil:
		return before
	case before.priority > after.priority:
		before.right = join(before.right, after)
		return before
	default:
		after.left = join(before, after.left)
		return after
	}
}

// Ceiling returns the value at the first key that is not before key, or nil.
func (m *Map[K, V]) Ceiling(key K) *V {
	for value := range m.Ascend(key) {
		return value
	}
	return nil
}

// Floor returns the value at the last key that is not after key, or nil.
func (m *Map[K, V]) Floor(key K) *V {
	for value := range m.Descend(key) {
		return value
	}
	return nil
}

// Ascend yields the values from key upwards.
func (m *Map[K, V]) Ascend(key K) iter.Seq[*V] {
	return func(yield func(*V) bool) { m.root.ascend(key, yield) }
}

// Descend yields the values from key downwards.
func (m *Map[K, V]) Descend(key K) iter.Seq[*V] {
	return func(yield func(*V) bool) { m.root.descend(key, yield) }
}

func (n *node[K, V]) ascend(key K, yield func(*V) bool) (more bool) {
	for ; n != nil; n = n.right {
		if n.key.Compare(key) >= 0 && (!n.left.ascend(key, yield) || !yield(n.value)) {
			return false
		}
	}
	return true
}

func (n *node[K, V]) descend(key K, yield func(*V) bool) (more bool) {
	for ; n != nil; n = n.left {
		if n.key.Compare(key) <= 0 && (!n.right.descend(key, yield) || !yield(n.value)) {
			return false
		}
	}
	return true
}
