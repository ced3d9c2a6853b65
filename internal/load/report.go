package load

// Report is the recent load of one proxy, or the sum of several. Loads are in requests a second.
type Report struct {
	// Epoch is that of the placement by which the load is divided.
	Epoch uint64 `json:"epoch"`
	// Periods are the latest complete ones, oldest first. Those before the meter began are empty.
	Periods [Periods]Period `json:"periods"`
	// Partitions and Keys cover the last [RecentPeriods], and are only in a detailed report.
	// A range pool has Keys, which show where to split a range. Any other has Partitions.
	// Each is in two halves that come from alternate periods, and so share no error of sampling.
	Partitions [2][]float32 `json:"partitions,omitzero"`
	Keys       [2][]Key     `json:"keys,omitzero"`
}

// Period is the load during one [PeriodLength].
type Period struct {
	// Shards is by index, and includes the keys that routes pin.
	Shards []float64 `json:"shards,omitempty"`
	// Variance is what sampling adds to the sum of Shards.
	Variance float64 `json:"variance,omitempty"`
}

// Key is a sampled key, with the load or the bytes that it stands for.
type Key struct {
	Name   []byte  `json:"name"`
	Amount float64 `json:"amount"`
}

// Add takes in another proxy's report on the same placement.
func (r *Report) Add(other Report) {
	for i, period := range other.Periods {
		r.Periods[i].Shards = added(r.Periods[i].Shards, period.Shards)
		r.Periods[i].Variance += period.Variance
	}
	for half := range other.Partitions {
		r.Partitions[half] = added(r.Partitions[half], other.Partitions[half])
		r.Keys[half] = append(r.Keys[half], other.Keys[half]...)
	}
}

func added[Number float32 | float64](sums, more []Number) []Number {
	sums = append(sums, make([]Number, max(0, len(more)-len(sums)))...)
	for i, number := range more {
		sums[i] += number
	}
	return sums
}
