package pubsub

import (
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// line is one direction of a connection between two audiences, on which reports wait until they are delivered.
type line struct {
	sender, receiver *Peer
	reports          [][]Count
}

func connect(from, to *Audience) *line {
	l := &line{receiver: to.Connect(func([]Count) {})}
	l.sender = from.Connect(func(counts []Count) { l.reports = append(l.reports, counts) })
	return l
}

func (l *line) deliver() (delivered bool) {
	if len(l.reports) == 0 {
		return false
	}
	l.receiver.Take(l.reports[0])
	l.reports = l.reports[1:]
	l.sender.Confirmed()
	return true
}

func (l *line) close() {
	l.sender.Close()
	l.receiver.Close()
}

func TestAPeerHasEveryChangeThatHasBeenWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		var here, there Audience
		l, want := connect(&here, &there), map[topicName]int{}
		for range 300 {
			for range 1 + random.IntN(40) {
				topic := topicName{Kind(random.IntN(int(kinds))), strings.Repeat("x", reportBytes/8) + strconv.Itoa(random.IntN(9))}
				by := 1 - 2*min(want[topic], random.IntN(2))
				here.change(topic.kind, topic.name, by)
				want[topic] += by
			}
			if random.IntN(10) == 0 {
				l.close()
				l = connect(&here, &there)
			}
			missing := 0
			for missing = here.afterReports(func() { missing-- }); missing > 0; l.deliver() {
				if len(l.reports) != 1 || len(l.reports[0]) > 8 {
					t.Fatalf("%d reports are under way, or one is too large", len(l.reports))
				}
			}
			got := map[topicName]int{}
			for kind := range kinds {
				for name, tally := range there.tallies[kind] {
					got[topicName{kind, name}] = tally.all
				}
			}
			if maps.DeleteFunc(want, func(_ topicName, count int) bool { return count == 0 }); !maps.Equal(got, want) {
				t.Fatalf("the peer counts %d topics, not all as the %d here", len(got), len(want))
			}
		}
		if l.close(); there.Topics(Channel)+there.Topics(Pattern)+there.Topics(ShardChannel) > 0 {
			t.Error("the subscribers of a lost peer are still counted")
		}
	})
}

func TestNobodyWaitsForAPeerThatIsLateOrLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var here, there Audience
		l, ended := connect(&here, &there), false
		here.change(Channel, "a", +1)
		if missing := here.afterReports(func() { ended = true }); missing != 1 {
			t.Fatalf("a change waits for %d peers", missing)
		}
		time.Sleep(patience)
		here.change(Channel, "b", +1)
		if here.afterReports(func() {}) != 0 {
			t.Error("a change waits for a peer that is late already")
		}
		if l.close(); !ended {
			t.Error("a change waits for a lost peer")
		}
	})
}
