package script_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"keyway/internal/redis/script"
)

// It measures the whole heap, and so does not run in parallel.
func TestAScriptsSizeIsEstimatedWithinAFactorOfTwo(t *testing.T) {
	liveBytes := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for _, statement := range []string{"", "a = a + 1 ", "redis.call('SET', KEYS[1], ARGV[1]) ", "a = {x = 1, 2} ", "a = function(b) return b end "} {
		engine := script.New(&host{}, script.Options{RedisVersion: "7.2.0"})
		before := liveBytes()
		for i := range 300 {
			if _, err := engine.CompileScript(fmt.Append(nil, "local a = ", i, " ", strings.Repeat(statement, 20))); err != nil {
				t.Fatal(err)
			}
		}
		actual := liveBytes() - before
		estimate := engine.Usage().EvictableBytes
		if t.Logf("%q: %d bytes, estimated at %d", statement, actual, estimate); estimate > 2*actual || actual > 2*estimate {
			t.Fail()
		}
	}
}
