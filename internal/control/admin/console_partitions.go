package admin

import (
	"cmp"
	"slices"

	"keyway/internal/control"
	"keyway/router"
)

const (
	maxMapColumns = 96
	maxMapLanes   = 32
)

// partitionMap is a grid of bounded size, with a lane for each shard. Partition p is in
// column p*Columns/Partitions.
type partitionMap struct {
	Partitions int `json:"partitions"`
	Columns    int `json:"columns"`
	Shards     int `json:"shards"`
	// Measured is false while balance and the hot-key mode are both off, which leaves every load 0.
	Measured bool `json:"measured"`
	// Lanes are those of the busiest shards, in the placement's order.
	Lanes []lane `json:"lanes"`
}

// lane has, for each column, the partitions that a shard owns there and their recent requests a second.
type lane struct {
	Shard string    `json:"shard"`
	Owned []int     `json:"owned"`
	Load  []float64 `json:"load"`
}

func (s *Service) partitions(pool *control.Pool) partitionMap {
	return mapPartitions(pool.Placement(), s.Proxy.PartitionLoad(pool.Name()))
}

func mapPartitions(placement *router.Placement, loads []float64) partitionMap {
	names, partitions := placement.Shards(), placement.Partitions()
	grid := partitionMap{Partitions: partitions, Columns: min(partitions, maxMapColumns), Shards: len(names), Measured: loads != nil}
	if len(loads) != partitions { // They are missing, or those of a placement that has just been replaced.
		loads = make([]float64, partitions)
	}
	lanes := make([]*lane, len(names))
	for _, shard := range busiestShards(placement, loads) {
		lanes[shard] = &lane{Shard: names[shard], Owned: make([]int, grid.Columns), Load: make([]float64, grid.Columns)}
		grid.Lanes = append(grid.Lanes, *lanes[shard])
	}
	for partition, load := range loads {
		if lane, column := lanes[placement.Owner(partition)], partition*grid.Columns/partitions; lane != nil {
			lane.Owned[column]++
			lane.Load[column] += load
		}
	}
	return grid
}

// busiestShards returns up to maxMapLanes indexes, in ascending order.
func busiestShards(placement *router.Placement, loads []float64) []int {
	totals := make([]float64, len(placement.Shards()))
	for partition, load := range loads {
		totals[placement.Owner(partition)] += load
	}
	shards := make([]int, len(totals))
	for i := range shards {
		shards[i] = i
	}
	slices.SortStableFunc(shards, func(a, b int) int { return cmp.Compare(totals[b], totals[a]) })
	shards = shards[:min(len(shards), maxMapLanes)]
	slices.Sort(shards)
	return shards
}
