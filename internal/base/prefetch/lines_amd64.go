package prefetch

import "unsafe"

//go:noescape
func lines(at unsafe.Pointer)
