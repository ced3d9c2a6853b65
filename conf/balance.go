package conf

import "fmt"

// BalanceMode says what a pool does about uneven shards.
type BalanceMode uint8

const (
	// BalanceOff does nothing. A twemproxy file and a Redis Cluster have no other mode.
	BalanceOff BalanceMode = iota
	// BalanceAdvise shows the move that would even the shards out.
	BalanceAdvise
	// BalanceAuto carries that move out.
	BalanceAuto
)

func (m BalanceMode) String() string { return [...]string{"off", "advise", "auto"}[m] }

// MarshalText returns the name that config files use.
func (m BalanceMode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (m *BalanceMode) UnmarshalText(text []byte) error {
	mode, known := balanceModes()[string(text)]
	if !known {
		return fmt.Errorf("%q is not one of off, advise, auto", text)
	}
	*m = mode
	return nil
}

func balanceModes() map[string]BalanceMode { return byName(BalanceOff, BalanceAdvise, BalanceAuto) }
