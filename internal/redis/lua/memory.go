package lua

import (
	"runtime"
	"runtime/metrics"
)

// heapWatch holds a run to its memory limit. It measures the Go heap rather than
// keeping books, since only the collector knows what is garbage. A short run is
// never measured, and the collector is forced only when the limit seems passed.
type heapWatch struct {
	limitBytes int64
	// startBytes is the least memory in use that the run has seen, or 0.
	startBytes int64
	// keptBytes is the growth that the last forced collection left.
	keptBytes int64
	peakBytes int64
}

// slackBytes is how far a run may be over its limit. Without any, a run that stays
// just below would do nothing but collect.
func (h *heapWatch) slackBytes() int64 { return h.limitBytes / 4 }

func (h *heapWatch) growthBytes() int64 {
	now := MemoryBytes()
	if h.startBytes == 0 || now < h.startBytes {
		h.startBytes = now
	}
	return now - h.startBytes
}

func (h *heapWatch) allows(wantedBytes int64) bool {
	growth := h.growthBytes() + wantedBytes
	h.peakBytes = max(h.peakBytes, growth-wantedBytes)
	if growth <= h.limitBytes || growth-h.keptBytes <= h.slackBytes() {
		return true
	}
	if wantedBytes > h.limitBytes {
		return false
	}
	runtime.GC()
	h.keptBytes = h.growthBytes()
	return h.keptBytes+wantedBytes <= h.limitBytes
}

// finish collects after a large run. The next would otherwise start from this one's
// garbage, and could take that much more, and so on without end.
func (h *heapWatch) finish() {
	if h.peakBytes > h.slackBytes() {
		runtime.GC()
	}
}

// MemoryBytes is the size of the process's objects and goroutine stacks.
func MemoryBytes() int64 {
	samples := [...]metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples[:])
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}
