package info_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"keyway/internal/redis/info"
)

func TestPercentilesLieEvenlyWithinTheirBucket(t *testing.T) {
	t.Parallel()
	var r info.Report
	info.Percentiles(&r, "never", []int64{0, 0}, time.Microsecond)
	info.Percentiles(&r, "get", []int64{0, 800, 0, 190, 10}, time.Microsecond)
	if want := "latency_percentiles_usec_get:p50=1.625,p99=8.000,p99.9=15.200\r\n"; r.String() != want {
		t.Errorf("got %q, want %q", r.String(), want)
	}
}

func TestErrorCodesAreBoundedAndCannotBreakALine(t *testing.T) {
	t.Parallel()
	var one, all info.Errors
	for _, text := range []string{"ERR a", "nocode", strings.Repeat("X", 31) + " long", "A:B\r\n# c"} {
		one.Count([]byte(text))
	}
	all.Add(&one)
	all.Add(&one)
	var r info.Report
	if r.Errors(&all); r.String() != "errorstat_A_B___:count=2\r\nerrorstat_ERR:count=6\r\n" {
		t.Errorf("got %q", r.String())
	}
	for i := range 1000 {
		all.Count(fmt.Appendf(nil, "E%d x", i))
	}
	r.Reset()
	if r.Errors(&all); strings.Count(r.String(), "\n") != 128 || all.Total != 1008 {
		t.Errorf("%d errors have %d codes", all.Total, strings.Count(r.String(), "\n"))
	}
}

func TestCountingAKnownErrorAllocatesNothing(t *testing.T) {
	var errors info.Errors
	text := []byte("WRONGTYPE Operation against a key holding the wrong kind of value")
	if allocations := testing.AllocsPerRun(10, func() { errors.Count(text) }); allocations > 0 {
		t.Errorf("it takes %v allocations", allocations)
	}
}
