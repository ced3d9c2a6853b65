// Package testkit starts the outside programs that tests use as oracles, and
// holds the helpers that those tests share.
package testkit

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Program returns the path of an outside program. If it is missing the test is
// skipped, or fails when CI=true. Redis's programs are those of the reference.
func Program(t testing.TB, name string) string {
	t.Helper()
	if strings.HasPrefix(name, "redis-") {
		return referenceProgram(t, name)
	}
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, name+" is not installed")
	return ""
}

// Missing skips the test for want of an outside program, or fails it when CI=true.
func Missing(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skipf("%s is skipped: %s", t.Name(), reason)
}

// Process is a program that a test has started.
type Process struct {
	*exec.Cmd
	output lockedBuffer
	exited chan struct{}
}

// Start runs cmd in a process group of its own, which is killed when the test
// ends or the test binary dies. Its output is logged if the test fails.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	release := killIfOrphaned(t, cmd.Process.Pid)
	go func() {
		_ = cmd.Wait() // ExitCode tells how it ended.
		release()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("output of %s:\n%s", cmd, p.Output())
		}
	})
	return p
}

// Output is what the process has written so far, to either stream.
func (p *Process) Output() string { return p.output.String() }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// ExitCode waits for the process to end. It is -1 if a signal ended it.
func (p *Process) ExitCode(t testing.TB) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		t.Fatalf("gave up waiting until %s exits", p.Path)
	}
	return p.ProcessState.ExitCode()
}

// Kill ends the process and its group, and waits for that.
func (p *Process) Kill() {
	if !p.Exited() {
		_ = syscall.Kill(-p.Process.Pid, syscall.SIGKILL)
	}
	<-p.exited
}

type lockedBuffer struct {
	mutex  sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.buffer.String()
}
