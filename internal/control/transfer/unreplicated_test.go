package transfer_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/control/transfer"
	"keyway/internal/testkit"
)

// withAndWithoutMonitor gives test a way to prepare a source.
func withAndWithoutMonitor(t *testing.T, test func(t *testing.T, prepare func(source server), monitored bool)) {
	t.Parallel()
	t.Run("MONITOR allowed", func(t *testing.T) { test(t, func(server) {}, true) })
	t.Run("MONITOR denied", func(t *testing.T) {
		test(t, func(source server) { source.Do("ACL", "SETUSER", "default", "-monitor") }, false) // The store has no users.
	})
}

func (s server) groupsOf(key string) string { return string(s.Do("XINFO", "GROUPS", key).Raw) }

func TestWhatReadingDoesToAGroupSurvivesTheFinish(t *testing.T) {
	withAndWithoutMonitor(t, func(t *testing.T, prepare func(server), _ bool) {
		t.Parallel()
		for _, kind := range []kind{redis7, redis8, valkey, store} {
			source, target := kind(t), kind(t)
			prepare(source)
			for _, key := range []string{"early", "late", "renamed", "stay"} {
				source.fill(t, 700, func(i int) string { return fmt.Sprintf("XADD %s %d-1 n 1", key, i) })
				source.run(t, "XGROUP CREATE "+key+" g 0", "XREADGROUP GROUP g ann COUNT 600 STREAMS "+key+" >", "XDEL "+key+" 3-1")
			}
			move := start(t, planFor(t, source, byName, target))
			testkit.Eventually(t, "the snapshot", func() bool { return move.Progress().Phase == transfer.Following })
			source.run(t, "XREADGROUP GROUP g ann STREAMS early stay 0 0")
			must(t, move.CatchUp(patient(t)))

			source.run(t, "XREADGROUP GROUP g ann COUNT 300 STREAMS stay late 0 100", "XREADGROUP GROUP g bob COUNT 5 STREAMS late >",
				"XREADGROUP GROUP g empty-handed STREAMS late 0", "XAUTOCLAIM early g too-early 1000000 0 COUNT 1 JUSTID",
				"XREADGROUP GROUP g ann COUNT 2 STREAMS renamed 0", "RENAME renamed other")
			must(t, source.Do("EVAL", "return redis.call('XREADGROUP', 'GROUP', 'g', 'bob', 'STREAMS', KEYS[1], 0)", "1", "late").Err())
			must(t, move.Finish(patient(t)))
			expectMoved(t, source, byName, target)
			if got, want := target.groupsOf("late"), source.groupsOf("late"); got != want || source.calls("dump") > 0 {
				t.Errorf("after %d DUMP the groups are %q, want %q", source.calls("dump"), got, want)
			}
		}
	})
}

func TestAHoldComparesOnlyTheStreamsThatWereRead(t *testing.T) {
	t.Parallel()
	source, target := redis7(t), redis7(t)
	forms := []string{"XADD s%d 1-1 n 1", "XGROUP CREATE s%d g 0", "XREADGROUP GROUP g ann STREAMS s%d >"}
	source.fill(t, 900, func(i int) string { return fmt.Sprintf(forms[i%3], i/3) })
	move := follow(t, planFor(t, source, byName, target))
	must(t, move.CatchUp(patient(t)))
	source.run(t, "XREADGROUP GROUP g ann STREAMS s7 0")
	must(t, move.Finish(patient(t)))
	if asked := source.calls("xpending"); asked != 1 {
		t.Errorf("the source was asked for pending entries %d times", asked)
	}
	expectMoved(t, source, byName, target)
}

func TestASourceWithoutSuchKeysIsNotMonitored(t *testing.T) {
	t.Parallel()
	source := redis7(t)
	source.run(t, "SET key 1")
	move := follow(t, planFor(t, source, byName, redis7(t)))
	must(t, move.CatchUp(patient(t)))
	if source.calls("monitor") > 0 {
		t.Error("MONITOR has slowed the source down")
	}
}

func (s server) vectors(key string) (text string) {
	for i := range 6 {
		element := "e" + strconv.Itoa(i)
		text += fmt.Sprintf("%s %q %q\n", element, texts(s.Do("VEMB", key, element)), s.Do("VGETATTR", key, element).Text)
	}
	return text
}

func TestAChangedVectorSurvivesTheFinish(t *testing.T) {
	withAndWithoutMonitor(t, func(t *testing.T, prepare func(server), monitored bool) {
		t.Parallel()
		source, target := redis8(t), redis8(t)
		prepare(source)
		source.run(t, "VADD set VALUES 2 1 2 e0", "VADD set VALUES 2 1 2 e1", "VADD set VALUES 2 1 2 e2", "VADD set VALUES 2 1 2 e3")
		move := start(t, planFor(t, source, byName, target))
		testkit.Eventually(t, "the snapshot", func() bool { return move.Progress().Phase == transfer.Following })
		source.run(t, "VADD set VALUES 2 5 1 e3")
		must(t, move.CatchUp(patient(t)))
		dumps := source.calls("dump")

		source.run(t, `VADD set VALUES 2 9 1 e1 SETATTR {"a":"é\\"}`, "VADD set VALUES 2 9 1 e2", "VREM set e2")
		must(t, source.Do("VADD", "set", "FP32", "\x00\x00\x80\x3f\n\r\"\x40", "e0").Err())
		must(t, move.Finish(patient(t)))
		if got, want := target.vectors("set"), source.vectors("set"); got != want {
			t.Errorf("the vectors are\n%swant\n%s", got, want)
		}
		if monitored && source.calls("dump") > dumps {
			t.Error("the whole set was copied during the hold")
		}
	})
}

func TestRandomUnreplicatedWritesArrive(t *testing.T) {
	t.Parallel()
	source, target, random := redis8(t), redis8(t), rand.New(rand.NewPCG(3, 4))
	forms := []string{
		"VADD v# VALUES 2 1# 1# e#", "VADD v# VALUES 2 1# 1# e# SETATTR [#]", "VADD v# VALUES 3 1 1 1 e#", "VREM v# e#", "VSETATTR v# e# [1#]", "RENAME v# v#", "DEL v#",
		"XADD s# * n #", "XADD s# * n #", "XGROUP CREATE s# g 0 MKSTREAM", "XREADGROUP GROUP g c# COUNT 2 STREAMS s# >", "XREADGROUP GROUP g c# COUNT 1# STREAMS s# 0",
		"XREADGROUP GROUP g c# COUNT 1 STREAMS s# 0", "XAUTOCLAIM s# g c# 0 0 COUNT 1", "XGROUP DELCONSUMER s# g c#", "COPY s# s# REPLACE",
	}
	move := follow(t, planFor(t, source, byName, target))
	for range 30 {
		ctx, stop := context.WithCancel(t.Context())
		rehearsed := make(chan struct{})
		go func() {
			defer close(rehearsed)
			for move.CatchUp(ctx) == nil {
				continue
			}
		}()
		for range 80 {
			line := forms[random.IntN(len(forms))]
			for strings.Contains(line, "#") {
				line = strings.Replace(line, "#", strconv.Itoa(random.IntN(3)), 1)
			}
			source.Do(strings.Fields(line)...)
		}
		stop()
		<-rehearsed
		must(t, move.Finish(patient(t)))
		for _, n := range []string{"0", "1", "2"} {
			state := func(s server) []string { return strings.Fields(s.vectors("v"+n) + s.streamOf("s"+n)) }
			expectSameLines(t, state(target), state(source))
		}
	}
}
