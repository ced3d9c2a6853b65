//go:build !linux

package liveness

// Only Linux is asked about a connection. Elsewhere one that is open counts as having its
// host, and a new one is the only test.

// Acknowledges reports whether the host may still be there.
func Acknowledges(int) bool { return true }

func isDelivered(int) bool { return false }

func setProbing(int, bool) {}

func setGuard(int, bool) {}
