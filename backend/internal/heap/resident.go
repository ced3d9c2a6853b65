package heap

import (
	"fmt"
	"os"
	"runtime/metrics"
)

// ResidentBytes returns the process's resident set. Where the system does not
// tell, it is the memory that the runtime holds.
func ResidentBytes() int64 {
	var sizePages, residentPages int64
	if statm, err := os.ReadFile("/proc/self/statm"); err == nil {
		if _, err := fmt.Sscan(string(statm), &sizePages, &residentPages); err == nil {
			return residentPages * int64(os.Getpagesize())
		}
	}
	return readMetric("/memory/classes/total:bytes") - readMetric("/memory/classes/heap/released:bytes")
}

func readMetric(metric string) int64 {
	sample := []metrics.Sample{{Name: metric}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// Allocated returns the size of the heap's objects, of the pages that hold some, and of all that the heap has from the system.
func Allocated() (objectBytes, activeBytes, residentBytes int64) {
	objectBytes = readMetric("/memory/classes/heap/objects:bytes")
	activeBytes = objectBytes + readMetric("/memory/classes/heap/unused:bytes")
	return objectBytes, activeBytes, activeBytes + readMetric("/memory/classes/heap/free:bytes")
}

// SystemBytes returns the machine's memory, or 0 where the system does not tell.
func SystemBytes() int64 {
	var kilobytes int64
	meminfo, _ := os.ReadFile("/proc/meminfo")
	_, _ = fmt.Sscanf(string(meminfo), "MemTotal: %d", &kilobytes)
	return kilobytes << 10
}
