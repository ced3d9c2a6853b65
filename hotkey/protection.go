package hotkey

import "time"

// Protection spares the database behind the cached keys that have a prefix.
type Protection struct {
	Prefix string
	// TTLJitter is the largest fraction by which a time to live is lengthened.
	TTLJitter float64
	// MissLease is how long the readers of a missing key wait for the first of
	// them to set it.
	MissLease time.Duration
}

// ProtectionFor returns the protection with the longest prefix of key, or the zero one.
func ProtectionFor(protections []Protection, key []byte) (found Protection) {
	for _, protection := range protections {
		if length := len(protection.Prefix); length >= len(found.Prefix) && length <= len(key) && string(key[:length]) == protection.Prefix {
			found = protection
		}
	}
	return found
}
