package test

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"keyway/internal/redis/resp"
)

// queues blocks on one connection and feeds that from another. Each round has keys of its
// own, so that a pop in doubt cannot take a later round's job.
type queues struct {
	*soakClient
	consumer *resp.Client
}

func newQueues(c *soakClient) workload { return &queues{soakClient: c} }

// delivery is one round's jobs.
type delivery struct {
	keys   []string
	pushed entries
	popped []int
	// doubts are the pops that may have taken a job without saying so.
	doubts int
	empty  bool
}

func (d *delivery) pop(seconds string) step {
	return write(func(told outcome, reply resp.Value) error {
		switch {
		case told == unknown:
			d.doubts++
		case told == refused:
		case reply.Null:
			d.empty = true
		case len(reply.Elements) != 2 || !slices.Contains(d.keys, reply.Elements[0].String()):
			return fmt.Errorf("that is no job from %q", d.keys)
		default:
			d.popped = append(d.popped, numberIn(reply.Elements[1]))
		}
		return nil
	}, slices.Concat([]string{"BLPOP"}, d.keys, []string{seconds})...)
}

func (q *queues) round() (err error) {
	if q.consumer == nil {
		if q.consumer, err = q.connect(); err != nil {
			return err
		}
	}
	d := &delivery{pushed: entries{}}
	for range 1 + q.IntN(3) {
		d.keys = append(d.keys, fmt.Sprint(q.name, ":queue:", q.next()))
	}
	// It waits without limit, so a wake-up that is missed shows as a hang.
	waiting := []step{d.pop("0"), q.marker()}
	if err := q.send(q.consumer, waiting...); err != nil {
		return err
	}
	q.soak.linger(q.Rand, 0, 10*time.Millisecond)
	key := pick(q.Rand, d.keys...)
	err = q.insist(func() []step {
		job := q.next()
		return []step{write(d.pushed.note(job, isCount), "RPUSH", key, strconv.Itoa(job))}
	})
	if err == nil {
		err = q.receive(q.consumer, waiting...)
	}
	if err == nil && d.empty {
		return fmt.Errorf("a wait without limit on %q has ended with nothing", d.keys)
	}
	for err == nil && !d.empty {
		err = q.insist(func() []step { return []step{d.pop("0.001")} })
	}
	if err != nil {
		return err
	}
	if err := d.pushed.check(d.popped, d.doubts); err != nil {
		return fmt.Errorf("%s gave %d: %w", key, d.popped, err)
	}
	return nil
}

// audit has nothing to do: every round empties its queues.
func (*queues) audit() error { return nil }
