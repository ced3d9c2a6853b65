package load_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"keyway/internal/load"
	"keyway/router"
)

func must(placement *router.Placement, err error) *router.Placement {
	if err != nil {
		panic(err)
	}
	return placement
}

func TestMeasurementsOutlastAnyChangeOfPlacement(t *testing.T) {
	const keys, perKey = 20_000, 3
	first := must(router.New(router.Spec{Shards: []router.Shard{{Name: "a"}, {Name: "b"}}, Routes: []router.Route{{Prefix: "k1", Shard: "b"}}}))
	grown := must(first.AddShard(router.Shard{Name: "c"}))
	ranges := grown.SpecFor(router.Range)
	ranges.Routes, ranges.Ranges = nil, []router.Interval{{Shard: "a"}, {From: "k17", Shard: "b"}, {From: "k5", Shard: "c"}}

	var meter load.Meter
	now := time.Unix(0, 0)
	for range load.Periods + 2 {
		meter.Advance(now, first)
		for i := range keys {
			meter.Count(fmt.Append(nil, "k", i), perKey*load.PeriodLength.Seconds())
		}
		now = now.Add(load.PeriodLength)
	}
	for _, c := range []struct {
		placement *router.Placement
		// Counts are exact for as long as the partitions stay.
		tolerance float64
	}{{first, 1e-6}, {grown, 1e-6}, {must(grown.Reshard(ranges)), 0.15}} {
		want := make([]float64, len(c.placement.Shards()))
		for i := range keys {
			want[c.placement.Shard(fmt.Append(nil, "k", i))] += perKey
		}
		meter.Advance(now, c.placement)
		for _, period := range meter.Report(false).Periods {
			for shard := range want {
				if math.Abs(period.Shards[shard]/want[shard]-1) > c.tolerance {
					t.Fatalf("epoch %d: got %v, want %v", c.placement.Epoch(), period.Shards, want)
				}
			}
		}
	}
	if sampled := len(meter.Report(true).Keys[0]); sampled < 2000 || sampled > 8500 {
		t.Errorf("half of the report has %d keys", sampled)
	}
}

func TestOldLoadIsForgotten(t *testing.T) {
	placement := must(router.New(router.Spec{Shards: []router.Shard{{Name: "a"}}}))
	var meter load.Meter
	meter.Advance(time.Unix(0, 0), placement)
	meter.Count([]byte("k"), 100)
	for i := 1; i <= load.Periods+1; i++ {
		meter.Advance(time.Unix(0, 0).Add(time.Duration(i)*load.PeriodLength), placement)
		if rate := meter.Partitions()[placement.Locate([]byte("k")).Partition]; rate > 0 != (i <= load.Periods) {
			t.Errorf("after %d periods its load is %v", i, rate)
		}
	}
}
