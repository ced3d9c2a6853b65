package eventloop

import (
	"testing"
	"time"
)

// play gives the pacer events that come at even gaps and take some work each. It returns
// the rounds that a thousand take once it has settled, and their longest wait for a nap.
func play(p *pacer, gap, work time.Duration) (rounds int, longestNap time.Duration) {
	now := p.lastEnded
	next := now + gap
	for served := -1000; served < 1000; {
		now = max(now, next)
		for began := now; next <= began; next, served = next+gap, served+1 {
			p.count(now)
			now += work
		}
		nap := p.napAfter(now)
		if now += nap; served > 0 {
			rounds, longestNap = rounds+1, max(longestNap, nap)
		}
	}
	return rounds, longestNap
}

func TestALoopNapsOnlyWhileThatGathersEventsAndItHasTimeToSpare(t *testing.T) {
	const microsecond = time.Microsecond
	p := &pacer{pace: 100 * microsecond}
	if rounds, nap := play(p, 10*microsecond, 4*microsecond); rounds > 110 || nap > p.pace {
		t.Errorf("a stream of events took %d rounds, with naps of up to %v", rounds, nap)
	}
	if rounds, nap := play(p, 50*microsecond, 4*microsecond); rounds != 1000 || nap != 0 {
		t.Errorf("once events were sparse they took %d rounds, with naps of up to %v", rounds, nap)
	}
	if _, nap := play(p, 10*microsecond, 11*microsecond); nap != 0 {
		t.Errorf("an overloaded loop napped for %v", nap)
	}
}

func TestANapLastsItsTimeAndEnds(t *testing.T) {
	s, err := openSleeper()
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	var longest time.Duration
	for range 20 { // A signal may cut some short.
		began := time.Now()
		s.sleep(longestPace)
		longest = max(longest, time.Since(began))
	}
	if longest < longestPace {
		t.Errorf("no nap lasted over %v", longest)
	}
}
