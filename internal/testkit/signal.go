package testkit

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"
)

// Signal sends a signal to the process alone, if it still runs. SIGSTOP returns once it has taken effect.
func (p *Process) Signal(signal syscall.Signal) {
	if p.Process.Signal(signal) == nil && signal == syscall.SIGSTOP {
		AwaitStopped(p.Process.Pid)
	}
}

var awakeState = regexp.MustCompile(`(?m)^State:\s+[RSD]`)

// AwaitStopped follows a SIGSTOP. One thread takes that signal, and the others go on serving until
// it has had its turn on a processor. The wait has a bound, since a SIGCONT may come in between.
func AwaitStopped(pid int) {
	const longestWait = 5 * time.Second
	isAwake := func(path string) bool {
		status, _ := os.ReadFile(path) // The thread may have ended.
		return awakeState.Match(status)
	}
	for deadline := time.Now().Add(longestWait); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid)); !slices.ContainsFunc(threads, isAwake) {
			return
		}
	}
}
