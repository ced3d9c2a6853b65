package task_test

import (
	"slices"
	"testing"

	"keyway/proxy/internal/task"
)

func TestATaskRunsOnlyWhenItIsWokenAndKeepsTheGreaterInterruption(t *testing.T) {
	t.Parallel()
	blocked, ready, ended := &task.Task{Blocked: new(task.Blocked)}, false, false
	blocked.Start(func() { ended = blocked.Await(func() bool { return ready }) })
	blocked.Interrupt(task.ByStop)
	blocked.Interrupt(task.ByHold)
	if ready = true; ended || blocked.Blocked.Interruption != task.ByStop {
		t.Errorf("it has ended: %v, and its interruption is %v", ended, blocked.Blocked.Interruption)
	}
	if blocked.Wake(); !ended {
		t.Error("it has not gone on")
	}
}

func TestAStoppedTaskRunsToItsEndWithoutWaiting(t *testing.T) {
	t.Parallel()
	var waits []bool
	stopped := new(task.Task)
	stopped.Start(func() {
		for range 2 {
			waits = append(waits, stopped.Await(func() bool { return false }))
		}
	})
	if stopped.Stop(); !slices.Equal(waits, []bool{false, false}) {
		t.Errorf("its waits gave %v", waits)
	}
}
