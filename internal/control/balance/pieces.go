package balance

import (
	"math"

	"keyway/internal/load"
	"keyway/router"
)

// The halves of a detailed report. Pieces that happen to have many samples carry less load than
// they seem to. So one half cuts and ranks them, and the other says how much load they take along.
const (
	choosing = 0
	weighing = 1
)

// A piece of a range is ranked as having at least fewSamples, since one or two keys would misjudge its size.
const fewSamples = 8

// piece is a partition that may move.
type piece struct {
	partition   int
	load, bytes float64
	// density ranks it by its load for each byte, in powers of two. It is coarse so that
	// neighbours stay together, and minus infinity if it has no load to speak of.
	density float64
}

// weigh returns each shard's partitions.
func (p Pool) weigh(divided *router.Placement, shards []shard, sizes []load.Key) [][]piece {
	var halves [2][]float64
	for half := range halves {
		halves[half] = byPartition(divided, p.Load.Keys[half])
		for partition, requests := range p.Load.Partitions[half] {
			halves[half][partition] = float64(requests)
		}
	}
	owned, sizeSamples, sampledLoad := make([][]int, len(shards)), make([]float64, len(shards)), make([]float64, len(shards))
	for partition := range divided.Partitions() {
		owned[divided.Owner(partition)] = append(owned[divided.Owner(partition)], partition)
	}
	for _, key := range sizes {
		if i := divided.Shard(key.Name); i >= 0 {
			sizeSamples[i]++
		}
	}
	for _, key := range p.Load.Keys[weighing] {
		if i := divided.Shard(key.Name); i >= 0 {
			sampledLoad[i] += key.Amount
		}
	}

	pieces, allBytes := make([][]piece, len(shards)), byPartition(divided, sizes)
	for i, partitions := range owned {
		ranking, loads, bytes := pick(halves[choosing], partitions), pick(halves[weighing], partitions), pick(allBytes, partitions)
		whole := piece{load: sum(ranking), bytes: sum(bytes)}
		bytesPerSample := whole.bytes / max(sizeSamples[i], 1)
		scale, leastBytes := shards[i].load/max(sampledLoad[i], 1), fewSamples*bytesPerSample
		if divided.Strategy() != router.Range {
			shrink(ranking, p.loadPerSample())
			shrink(bytes, bytesPerSample)
			scale, leastBytes = (whole.load+sum(loads))/max(sum(loads), 1), whole.bytes/float64(len(partitions))/2
		}
		for j, partition := range partitions {
			density := densityOf(piece{load: ranking[j], bytes: max(bytes[j], leastBytes)}, whole)
			pieces[i] = append(pieces[i], piece{partition: partition, load: scale * loads[j], bytes: bytes[j], density: density})
		}
	}
	return pieces
}

func pick(amounts []float64, partitions []int) []float64 {
	picked := make([]float64, len(partitions))
	for i, partition := range partitions {
		picked[i] = amounts[partition]
	}
	return picked
}

func byPartition(placement *router.Placement, keys []load.Key) []float64 {
	amounts := make([]float64, placement.Partitions())
	for _, key := range keys {
		if partition := placement.Locate(key.Name).Partition; partition >= 0 {
			amounts[partition] += key.Amount
		}
	}
	return amounts
}

// densityOf compares a part of a shard's load with the part of its bytes.
func densityOf(part, whole piece) float64 {
	if part.load == 0 {
		return math.Inf(-1)
	}
	return math.Round(math.Log2(part.load / whole.load * max(whole.bytes, 1) / max(part.bytes, 1)))
}

// shrink pulls sampled amounts towards their mean, by the part of their variance that sampling explains.
// It is for hashed partitions, which have only a few samples each.
func shrink(amounts []float64, perSample float64) {
	mean, variance := sum(amounts)/float64(len(amounts)), 0.0
	for _, amount := range amounts {
		variance += (amount - mean) * (amount - mean) / float64(len(amounts))
	}
	if variance == 0 {
		return
	}
	trust := max(0, 1-mean*perSample/variance)
	for i, amount := range amounts {
		amounts[i] = mean + trust*(amount-mean)
	}
}
