package hot

import (
	"time"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/load"
)

// partitionLoad counts the relieved keys apart, since moving them would gain nothing.
type partitionLoad struct{ plain, relieved load.Meter }

func (h *Heat) advanceLoad(now time.Time) {
	placement := h.pool.Latest().Placement
	h.load.plain.Advance(now, placement)
	h.load.relieved.Advance(now, placement)
}

func (h *Heat) measure(now time.Time, batches [][]hotkey.Sample) {
	h.balanced.Store(h.pool.Settings().Balance != conf.BalanceOff)
	h.advanceLoad(now)
	for _, batch := range batches {
		for i := range batch {
			sample, meter := &batch[i], &h.load.plain
			if t := h.treated[hotkey.ID{Name: hotkey.Name(sample.Key), Database: sample.Database}]; t != nil && t.key != nil {
				meter = &h.load.relieved
			}
			meter.Count(sample.Key, sample.Weight)
		}
	}
}

// samples reports whether hot keys or balancing need the pool's requests to be sampled.
func (h *Heat) samples() bool { return h.Mode() != hotkey.Off || h.balanced.Load() }

// PartitionLoad returns the requests a second for each of the pool's partitions, over
// the last half minute. It is nil unless the pool's requests are sampled.
func (h *Heat) PartitionLoad() []float64 {
	if !h.samples() {
		return nil
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.advanceLoad(time.Now())
	rates := h.load.plain.Partitions()
	for partition, rate := range h.load.relieved.Partitions() {
		rates[partition] += rate
	}
	return rates
}

// Load is [load.Meter.Report] under the latest placement, without the keys that are relieved.
func (h *Heat) Load(detailed bool) load.Report {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.advanceLoad(time.Now())
	return h.load.plain.Report(detailed)
}
