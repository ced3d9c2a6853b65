// Package paged is an array that grows and shrinks at its end without ever
// copying or allocating more than one page, so that its size causes no pause.
package paged

import (
	"slices"
	"unsafe"
)

const pageLength = 1024

// Array is a sequence of elements. The zero value is empty.
type Array[T any] struct {
	// The first page grows by doubling, which keeps small arrays small. One empty
	// page may follow the last element, so that hovering at a boundary is free.
	pages  [][]T
	length int
}

// Len returns the number of elements.
func (a *Array[T]) Len() int { return a.length }

// At returns an element's address, which is valid until the next Push or Pop.
func (a *Array[T]) At(index int) *T {
	return &a.pages[uint(index)/pageLength][uint(index)%pageLength]
}

// Push appends an element.
func (a *Array[T]) Push(element T) {
	switch {
	case a.length == 0:
		a.pages = [][]T{make([]T, 1)}
	case a.length < pageLength && a.length == len(a.pages[0]):
		a.resizeFirstPage(2 * a.length)
	case a.length == len(a.pages)*pageLength:
		a.pages = append(a.pages, make([]T, pageLength))
	}
	*a.At(a.length) = element
	a.length++
}

// Pop removes and returns the last element.
func (a *Array[T]) Pop() T {
	var zero T
	a.length--
	element := *a.At(a.length)
	*a.At(a.length) = zero
	switch last := len(a.pages) - 1; {
	case a.length == 0:
		a.pages = nil
	case last > 0 && a.length <= last*pageLength-pageLength/2:
		a.pages = slices.Delete(a.pages, last, last+1)
	case a.length <= len(a.pages[0])/4:
		a.resizeFirstPage(len(a.pages[0]) / 2)
	}
	return element
}

func (a *Array[T]) resizeFirstPage(length int) {
	page := make([]T, length)
	copy(page, a.pages[0])
	a.pages[0] = page
}

// MemoryBytes returns the size of the pages.
func (a *Array[T]) MemoryBytes() int {
	if a.length == 0 {
		return 0
	}
	var element T
	return len(a.pages) * len(a.pages[0]) * int(unsafe.Sizeof(element))
}
