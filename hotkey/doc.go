// Package hotkey finds the keys that take much of a pool's traffic, and decides
// when they are copied. It has no I/O and no clock: time and randomness are
// passed in.
package hotkey
