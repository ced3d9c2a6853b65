package stats_test

import (
	"testing"
	"time"

	"keyway/proxy/internal/stats"
)

func TestCountersAddUpOnceAndGaugesAreLeftAlone(t *testing.T) {
	t.Parallel()
	loop := stats.Shard{Timeouts: 2, Waiting: 7}
	loop.CountReply(5, true, time.Millisecond)
	var total stats.Shard
	total.AddCounters(&loop)
	total.AddCounters(&loop)
	if total.Timeouts != 4 || total.ReplyBytes != 10 || total.Errors != 2 || total.Answered() != 2 || total.LatencySum != 2*time.Millisecond || total.Waiting != 0 {
		t.Errorf("the total is %+v", total)
	}
}
