package state

import (
	"maps"
	"time"
)

// Tuning is what CONFIG SET has set, by name. The map is replaced, never changed.
type Tuning map[string]TunedValue

// TunedValue has a time, so that a change which is stored late does not undo a newer one.
type TunedValue struct {
	Value      string `json:"value"`
	UnixMillis int64  `json:"unix_ms"`
}

// With adds values that are newer than those here, whatever the clocks say.
func (t Tuning) With(values map[string]string, now time.Time) Tuning {
	changes := Tuning{}
	for name, value := range values {
		if old, known := t[name]; !known || old.Value != value {
			changes[name] = TunedValue{value, max(now.UnixMilli(), old.UnixMillis+1)}
		}
	}
	return t.Merge(changes)
}

// Merge takes the newer value of each setting.
func (t Tuning) Merge(other Tuning) Tuning {
	merged := Tuning{}
	maps.Copy(merged, t)
	for name, value := range other {
		if value.UnixMillis > merged[name].UnixMillis {
			merged[name] = value
		}
	}
	return merged
}

// Values leaves out the times.
func (t Tuning) Values() map[string]string {
	values := make(map[string]string, len(t))
	for name, tuned := range t {
		values[name] = tuned.Value
	}
	return values
}
