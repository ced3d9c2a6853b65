package hotkey

import (
	"fmt"
	"slices"
	"strings"
)

// Mode says what is done about a hot key.
type Mode uint8

const (
	// Off counts nothing.
	Off Mode = iota
	// Detect reports hot keys and leaves them alone.
	Detect
	// Split spreads a hot key's reads over copies on every shard.
	Split
	// Cache answers a hot key's reads from the proxy's memory.
	Cache
)

func modeNames() []string { return []string{"off", "detect", "split", "cache"} }

func (m Mode) String() string { return modeNames()[m] }

// MarshalText returns the name that config files use.
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText is the inverse of MarshalText, in any letter case.
func (m *Mode) UnmarshalText(text []byte) error { return parseName(m, modeNames(), text) }

func parseName[T ~uint8](target *T, names []string, text []byte) error {
	index := slices.Index(names, strings.ToLower(string(text)))
	if index < 0 {
		return fmt.Errorf("%q is not one of %s", text, strings.Join(names, ", "))
	}
	*target = T(index)
	return nil
}
