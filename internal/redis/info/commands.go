package info

import (
	"fmt"
	"strings"
	"time"
)

// Calls counts those of one command. A rejected call has not run, and is none of Run.
type Calls struct {
	Run, Failed, Rejected int64
	Time                  time.Duration
}

// Calls writes a command's line in the Commandstats section.
func (r *Report) Calls(name string, c Calls) {
	micros := c.Time.Microseconds()
	r.Text("cmdstat_"+name, fmt.Sprintf("calls=%d,usec=%d,usec_per_call=%.2f,rejected_calls=%d,failed_calls=%d",
		c.Run, micros, ratio(micros, c.Run), c.Rejected, c.Failed))
}

// Percentiles writes a command's line in the Latencystats section, if its histogram has counted
// anything. The first bucket ends at firstBound, and each further one at twice the one before.
func Percentiles[Count int64 | uint64](r *Report, name string, buckets []Count, firstBound time.Duration) {
	var total Count
	for _, count := range buckets {
		total += count
	}
	if total == 0 {
		return
	}
	var figures []string
	for _, percent := range []float64{50, 99, 99.9} {
		// Within its bucket, a rank is placed as if the durations were spread evenly.
		rank, bucket, from, to := float64(total)*percent/100, 0, time.Duration(0), firstBound
		for ; rank > float64(buckets[bucket]); bucket++ {
			rank, from, to = rank-float64(buckets[bucket]), to, 2*to
		}
		took := float64(from) + float64(to-from)*rank/float64(buckets[bucket])
		figures = append(figures, fmt.Sprintf("p%g=%.3f", percent, took/float64(time.Microsecond)))
	}
	r.Text("latency_percentiles_usec_"+name, strings.Join(figures, ","))
}

// Rate is how fast a counter grew between its last two samples.
type Rate struct {
	PerSecond float64
	total     int64
	at        time.Duration
}

// Sample takes the counter's value. One that has been reset counts as not having grown.
func (r *Rate) Sample(total int64, now time.Duration) {
	*r = Rate{float64(max(total-r.total, 0)) / (now - r.at).Seconds(), total, now}
}
