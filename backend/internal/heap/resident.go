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
