package shape_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"keyway/internal/shape"
)

const shedTarget = 10 * time.Millisecond

// queue is a shard that answers a request every millisecond, behind a shedder.
type queue struct {
	*shape.Shedder
	random *rand.Rand
	now    time.Duration
	// sent holds when each unanswered request was sent.
	sent    []time.Duration
	stalled bool
	served  shape.Priority
}

func newQueue(seed uint64) *queue {
	return &queue{Shedder: shape.NewShedder(shedTarget), served: shape.Low, random: rand.New(rand.NewPCG(seed, 0))}
}

// load holds a number for Low, Normal and High.
type load [3]float64

// run offers multiples of the shard's capacity, and returns the requests shed and the changes of mind.
func (q *queue) run(length time.Duration, offered load) (shed load, changes int) {
	for end := q.now + length; q.now < end; q.now += time.Millisecond {
		if len(q.sent) > 0 && !q.stalled {
			q.Observe(q.now - q.sent[0])
			q.sent = q.sent[1:]
		}
		before := q.served
		for i, rate := range offered {
			for range int(rate + q.random.Float64()) {
				var oldest time.Duration
				if len(q.sent) > 0 {
					oldest = q.now - q.sent[0]
				}
				if q.served = q.Served(oldest, q.now); shape.Low+shape.Priority(i) < q.served {
					shed[i]++
				} else {
					q.sent = append(q.sent, q.now)
				}
			}
		}
		if q.served != before {
			changes++
		}
	}
	return shed, changes
}

func TestBurstsThatDrainShedNobody(t *testing.T) {
	for seed := range uint64(50) {
		q := newQueue(seed)
		for range 20 {
			burst, _ := q.run(time.Millisecond, load{0, 60 * q.random.Float64(), 0})
			calm, _ := q.run(300*time.Millisecond, load{0.1, 0.1, 0.1})
			if burst != (load{}) || calm != (load{}) {
				t.Fatalf("seed %d: shed %v and %v", seed, burst, calm)
			}
		}
	}
}

func TestOverloadShedsNoMorePrioritiesThanItMustAndEnds(t *testing.T) {
	for seed := range uint64(100) {
		q := newQueue(seed)
		offered := load{0.3 * q.random.Float64(), 0.3 * q.random.Float64(), 0.3 * q.random.Float64()}
		flooder := seed % 2
		offered[flooder] = 1.5 + 3*q.random.Float64()
		shed, changes := q.run(20*time.Second, offered)
		if shed[flooder] == 0 || shed[flooder+1] > 0 || shed[2] > 0 {
			t.Errorf("seed %d: of %v, shed %v", seed, offered, shed)
		}
		// Every round of shedding lasts half a second, after 200 ms of overload.
		if changes > 2*20_000/700+2 || len(q.sent) > 6000 {
			t.Errorf("seed %d: %d changes, and %d requests wait", seed, changes, len(q.sent))
		}
		q.run(12*time.Second, load{0.1, 0.1, 0.1})
		if shed, _ := q.run(time.Second, load{0.1, 0.1, 0.1}); shed != (load{}) {
			t.Errorf("seed %d: shed %v after the overload", seed, shed)
		}
	}
}

func TestADelayNearTheTargetChangesNothing(t *testing.T) {
	s, now := shape.NewShedder(shedTarget), time.Duration(0)
	for _, step := range []struct {
		millis int
		want   shape.Priority
	}{{9, shape.Low}, {11, shape.Normal}, {6, shape.Normal}, {39, shape.Normal}, {41, shape.High}, {21, shape.High}, {19, shape.Normal}, {4, shape.Low}} {
		for range 200 {
			now += 10 * time.Millisecond
			s.Observe(time.Duration(step.millis) * time.Millisecond)
			s.Served(0, now)
		}
		if served := s.Served(0, now); served != step.want {
			t.Errorf("at %d ms the lowest served is %v, want %v", step.millis, served, step.want)
		}
	}
}

func TestAStalledShardIsNotTakenForAnIdleOne(t *testing.T) {
	q := newQueue(0)
	q.stalled = true
	if _, changes := q.run(5*time.Second, load{0.1, 0, 0}); changes != 1 || q.served != shape.Normal {
		t.Errorf("%d changes, and the lowest served is %v", changes, q.served)
	}
	if q.Served(0, q.now+time.Second) != shape.Low {
		t.Error("the first request after a pause is shed")
	}
}
