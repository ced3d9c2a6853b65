package admin

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"keyway/proxy"
	"keyway/router"
)

func TestASampleCoversOnlyItsOwnInterval(t *testing.T) {
	var line timeline
	began := time.UnixMilli(1_000_000)
	counted := proxy.Traffic{Requests: 5000, Errors: 70}
	counted.Latency[15] = 5000
	line.add(began, counted)
	counted.Requests, counted.Errors = 5200, 80
	counted.Latency[1], counted.Latency[5] = 196, 4
	line.add(began.Add(2*time.Second), counted)
	line.add(began.Add(3*time.Second), counted)

	got := line.after(0)
	if len(got) != 2 || got[0].Requests != 100 || got[0].Errors != 5 || got[1] != (sample{UnixMilliseconds: 1_003_000}) {
		t.Fatalf("got %+v", got)
	}
	// The 100th of 196 in 32.8 to 65.5 µs, and the 2nd of 4 in 524 to 1049 µs.
	if math.Abs(got[0].Median-49.49e-6) > 1e-8 || math.Abs(got[0].P99-786.43e-6) > 1e-8 {
		t.Errorf("got a median of %g and a p99 of %g", got[0].Median, got[0].P99)
	}
}

func TestHistoryKeepsTheLatestSamples(t *testing.T) {
	var line timeline
	for second := range int64(2*maxSamples + 1) {
		line.add(time.Unix(second, 0), proxy.Traffic{})
	}
	if all := line.after(0); len(all) != maxSamples || all[0].UnixMilliseconds != (maxSamples+1)*1000 {
		t.Errorf("got %d samples from %+v", len(all), all[0])
	}
	if latest := line.after((2*maxSamples - 1) * 1000); len(latest) != 1 {
		t.Errorf("got %+v after the last but one", latest)
	}
}

func placementOver(t *testing.T, shards int) *router.Placement {
	var spec router.Spec
	for i := range shards {
		spec.Shards = append(spec.Shards, router.Shard{Name: fmt.Sprint("s", i)})
	}
	placement, err := router.New(spec)
	if err != nil {
		t.Fatal(err)
	}
	return placement
}

func TestThePartitionMapShowsAKeysLoadOnItsShard(t *testing.T) {
	for _, shards := range []int{1, 3, 1000} {
		placement := placementOver(t, shards)
		key, loads := placement.Locate([]byte("foo")), make([]float64, placement.Partitions())
		loads[key.Partition] = 42

		grid := mapPartitions(placement, loads)
		if len(grid.Lanes) != min(shards, maxMapLanes) || grid.Shards != shards || !grid.Measured {
			t.Fatalf("%d shards: got %d lanes of %d, measured %v", shards, len(grid.Lanes), grid.Shards, grid.Measured)
		}
		// Slot 12182 lies 74.35% of the way along.
		hot := slices.IndexFunc(grid.Lanes, func(l lane) bool { return l.Load[71] == 42 })
		if hot < 0 || grid.Lanes[hot].Shard != key.Shard {
			t.Errorf("%d shards: the load is in lane %d, want that of %s", shards, hot, key.Shard)
		}
		for _, lane := range grid.Lanes {
			owned := 0
			for _, count := range lane.Owned {
				owned += count
			}
			if want := placement.PartitionCounts()[slices.Index(placement.Shards(), lane.Shard)]; owned != want {
				t.Errorf("%d shards: %s has %d partitions, want %d", shards, lane.Shard, owned, want)
			}
		}
	}
}

func TestThePartitionMapIgnoresLoadsThatDoNotFit(t *testing.T) {
	for _, loads := range [][]float64{nil, {1, 2, 3}} {
		grid := mapPartitions(placementOver(t, 2), loads)
		if grid.Measured != (loads != nil) || slices.Max(grid.Lanes[0].Load) != 0 || grid.Lanes[0].Owned[0] == 0 {
			t.Errorf("with loads %v, got %+v", loads, grid)
		}
	}
}
