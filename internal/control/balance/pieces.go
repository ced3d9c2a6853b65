package balance

import (
	"math"

	"keyway/internal/load"
	"keyway/router"
)

// fewSamples are added to a piece of a range, whose size a sample of one or two keys would misjudge.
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
func (p Pool) weigh(divided *router.Placement, sizes []load.Key) [][]piece {
	loads, bytes := byPartition(divided, p.Load.Keys), byPartition(divided, sizes)
	pieces, samples := make([][]piece, len(p.Memory)), make([]float64, len(p.Memory))
	for partition := range loads {
		owner := divided.Owner(partition)
		pieces[owner] = append(pieces[owner], piece{partition: partition, load: loads[partition], bytes: bytes[partition]})
	}
	for _, key := range sizes {
		if shard := divided.Shard(key.Name); shard >= 0 {
			samples[shard]++
		}
	}
	for shard, own := range pieces {
		if divided.Strategy() == router.Range {
			rankRanges(own, samples[shard])
		} else {
			p.rankHashed(own, samples[shard])
		}
	}
	return pieces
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

func totalOf(pieces []piece) (total piece) {
	for _, p := range pieces {
		total.load, total.bytes = total.load+p.load, total.bytes+p.bytes
	}
	return total
}

// densityOf compares a part of a shard's load with the part of its bytes.
func densityOf(part, whole piece) float64 {
	if part.load == 0 {
		return math.Inf(-1)
	}
	return math.Round(math.Log2(part.load / whole.load * max(whole.bytes, 1) / max(part.bytes, 1)))
}

func rankRanges(pieces []piece, sizeSamples float64) {
	total := totalOf(pieces)
	for i, p := range pieces {
		p.bytes += fewSamples * total.bytes / max(sizeSamples, 1)
		pieces[i].density = densityOf(p, total)
	}
}

// rankHashed sets the loads and densities of one shard's partitions, which have only a few samples each.
//
// Those that happen to have the most samples would carry less load than they seem to. So one half
// of the samples ranks them, and the other weighs them.
func (p Pool) rankHashed(pieces []piece, sizeSamples float64) {
	half := func(index int, of piece) float64 {
		if loads := p.Load.Partitions[index]; of.partition < len(loads) {
			return float64(loads[of.partition])
		}
		return 0
	}
	ranking, weighing, bytes := make([]float64, len(pieces)), make([]float64, len(pieces)), make([]float64, len(pieces))
	for i, each := range pieces {
		ranking[i], weighing[i], bytes[i] = half(0, each), half(1, each), each.bytes
	}
	total := piece{load: sum(ranking), bytes: sum(bytes)}
	scale := (total.load + sum(weighing)) / max(sum(weighing), 1)
	shrink(ranking, p.loadPerSample())
	shrink(bytes, total.bytes/max(sizeSamples, 1))
	leastBytes := total.bytes / float64(len(pieces)) / 2 // The sample may have missed a partition's keys.
	for i := range pieces {
		pieces[i].load, pieces[i].bytes = scale*weighing[i], bytes[i]
		pieces[i].density = densityOf(piece{load: ranking[i], bytes: max(bytes[i], leastBytes)}, total)
	}
}

// shrink pulls sampled amounts towards their mean, by the part of their variance that sampling explains.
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
