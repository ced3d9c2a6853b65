package testkit

import (
	"fmt"
	"io"
	"os/exec"
	"sync"
	"syscall"
	"testing"
)

// reaper is the input of a process that is told which process groups are running, and kills
// them when that input ends. A test binary that times out, panics or is killed runs no cleanup.
var reaper = sync.OnceValues(func() (io.Writer, error) {
	cmd := exec.Command("awk", `
		$1 == "started" { running[$2] = 1 }
		$1 == "ended" { delete running[$2] }
		END { for (group in running) system("kill -s KILL -- -" group) }`)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C must not end it first.
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return input, cmd.Start()
})

// killIfOrphaned ties a process group to the life of the test binary. Call release once
// the group has ended, since its number may be given out again.
func killIfOrphaned(t testing.TB, group int) (release func()) {
	t.Helper()
	input, err := reaper()
	if err == nil {
		_, err = fmt.Fprintln(input, "started", group)
	}
	if err != nil {
		t.Errorf("process group %d could outlive the tests: %v", group, err)
		return func() {}
	}
	return func() { fmt.Fprintln(input, "ended", group) }
}

// EndWithTest kills a process group that [Start] did not make, such as a daemon's, when the
// test ends or the test binary dies.
func EndWithTest(t testing.TB, group int) {
	t.Helper()
	if group <= 1 { // To kill(2), 0 is the caller's own group and -1 is every process.
		t.Fatalf("%d names no process group", group)
	}
	release := killIfOrphaned(t, group)
	t.Cleanup(func() {
		_ = syscall.Kill(-group, syscall.SIGKILL) // It may have ended by itself.
		release()
	})
}
