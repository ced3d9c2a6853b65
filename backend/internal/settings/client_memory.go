package settings

import (
	"errors"
	"strconv"
	"strings"

	"keyway/internal/base/budget"
	"keyway/internal/redis/override"
)

// ClientMemory is maxmemory-clients: auto, a size, or a percentage of maxmemory.
type ClientMemory struct {
	isAuto         bool
	bytes, percent int64
}

// Bytes is the limit beside a maxmemory, or 0 for none.
func (m *ClientMemory) Bytes(maxMemoryBytes int64) int64 {
	switch {
	case m.isAuto && maxMemoryBytes == override.LiftedMemoryBytes: // A proxy's lifting of the limit must not evict clients.
		return budget.DefaultLimit()
	case m.isAuto: // The data takes up to one and a half times maxmemory, so a third of that is not the clients'.
		return max(budget.DefaultLimit()-maxMemoryBytes/2, budget.DefaultLimit()/4)
	case m.percent > 0:
		return maxMemoryBytes / 100 * m.percent
	}
	return m.bytes
}

func (m *ClientMemory) String() string {
	switch {
	case m.isAuto:
		return "auto"
	case m.percent > 0:
		return strconv.FormatInt(m.percent, 10) + "%"
	}
	return strconv.FormatInt(m.bytes, 10)
}

// Set takes Redis's forms, and auto.
func (m *ClientMemory) Set(value string) error {
	digits, isShare := strings.CutSuffix(value, "%")
	percent, err := strconv.ParseUint(digits, 10, 32)
	bytes, isSize := parseSize(value)
	switch {
	case strings.EqualFold(value, "auto"):
		*m = ClientMemory{isAuto: true}
	case isSize:
		*m = ClientMemory{bytes: bytes}
	case !isShare || err != nil:
		return errors.New("argument must be a memory or percent value")
	case percent > 100:
		return errors.New("percentage argument must be less or equal to 100")
	default:
		*m = ClientMemory{percent: int64(percent)}
	}
	return nil
}
