package rig

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// Median returns the middle one of what pick takes from the samples.
func Median[Sample any](samples []Sample, pick func(Sample) float64) float64 {
	values := make([]float64, len(samples))
	for i, sample := range samples {
		values[i] = pick(sample)
	}
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

// Percentile sorts the values, and returns the one that rank percent of them do not exceed.
func Percentile(values []time.Duration, rank int) time.Duration {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[(len(values)-1)*rank/100]
}

// Timed returns how long work took.
func Timed(work func() error) (time.Duration, error) {
	began := time.Now()
	err := work()
	return time.Since(began), err
}

// Milliseconds is for printing.
func Milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// Zipf draws ranks with exponent 0.99, which the standard library's cannot.
func Zipf(ranks int) func(*rand.Rand) int {
	cumulative, sum := make([]float64, ranks), 0.0
	for rank := range cumulative {
		sum += math.Pow(float64(rank+1), -0.99)
		cumulative[rank] = sum
	}
	return func(random *rand.Rand) int {
		rank, _ := slices.BinarySearch(cumulative, random.Float64()*sum)
		return rank
	}
}
