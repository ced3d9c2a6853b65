package hotkey

import "time"

// Guard protects the database behind the cached keys that have a prefix.
type Guard struct {
	Prefix string
	// TTLJitter is the largest fraction by which a time to live is lengthened.
	TTLJitter float64
	// MissLease is how long the readers of a missing key wait for the first of
	// them to set it.
	MissLease time.Duration
}

// GuardFor returns the guard with the longest prefix of key, or the zero one.
func GuardFor(guards []Guard, key []byte) (found Guard) {
	for _, guard := range guards {
		if length := len(guard.Prefix); length >= len(found.Prefix) && length <= len(key) && string(key[:length]) == guard.Prefix {
			found = guard
		}
	}
	return found
}
