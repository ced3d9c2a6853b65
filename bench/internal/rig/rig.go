// Package rig runs servers side by side on Linux and measures them. The server
// under test gets one core to itself, and everything else shares another.
package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Core is the number of a CPU.
type Core int

// The cores of a run.
const (
	MeasuredCore Core = 0
	OtherCore    Core = 1
)

const startTimeout = 10 * time.Second

// Rig owns a scratch folder and the processes started in it.
type Rig struct {
	Dir     string
	servers []*Server
}

// New makes a rig. Close it.
func New() (*Rig, error) {
	dir, err := os.MkdirTemp("", "keyway-bench-")
	return &Rig{Dir: dir}, err
}

// Close stops every server and removes the folder.
func (r *Rig) Close() {
	for _, server := range r.servers {
		server.Stop()
	}
	os.RemoveAll(r.Dir)
}

// Build compiles one of the module's programs as make does, and returns its path.
func (r *Rig) Build(ctx context.Context, pkg string) (string, error) {
	program := filepath.Join(r.Dir, filepath.Base(pkg))
	build := exec.CommandContext(ctx, "go", "build", "-o", program, pkg)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", pkg, err, output)
	}
	return program, nil
}

// Pinned is a command that runs on one core only.
func Pinned(ctx context.Context, core Core, program string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "taskset", append([]string{"-c", strconv.Itoa(int(core)), program}, args...)...)
}

// FreePort returns a loopback port that nothing listens on.
func FreePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), nil
}

// Server is a running process that listens on a loopback port.
type Server struct {
	Port   string
	cmd    *exec.Cmd
	output bytes.Buffer
}

// Start runs a program on a core, and waits until it listens on port.
func (r *Rig) Start(ctx context.Context, core Core, port, program string, args ...string) (*Server, error) {
	s := &Server{Port: port, cmd: Pinned(ctx, core, program, args...)}
	s.cmd.Dir, s.cmd.Stdout, s.cmd.Stderr = r.Dir, &s.output, &s.output
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := s.cmd.Start(); err != nil {
		return nil, err
	}
	r.servers = append(r.servers, s)
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", s.Address()); err == nil {
			return s, conn.Close()
		}
	}
	s.Stop()
	return nil, fmt.Errorf("%s did not start:\n%s", program, &s.output)
}

// StartOnBothCores is [Rig.Start] without pinning: the second taskset overrides the first.
func (r *Rig) StartOnBothCores(ctx context.Context, port string, words ...string) (*Server, error) {
	return r.Start(ctx, OtherCore, port, "taskset", append([]string{"-c", fmt.Sprintf("%d,%d", MeasuredCore, OtherCore)}, words...)...)
}

// StartRedis runs redis-server without persistence.
func (r *Rig) StartRedis(ctx context.Context, core Core) (*Server, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	return r.Start(ctx, core, port, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")
}

// Address is where the server listens.
func (s *Server) Address() string { return "127.0.0.1:" + s.Port }

// Signal sends the server a signal.
func (s *Server) Signal(signal syscall.Signal) error { return s.cmd.Process.Signal(signal) }

// Stop kills the server, if it still runs.
func (s *Server) Stop() {
	if s.cmd.ProcessState == nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait() // It reports the signal.
	}
}

// CPUTime is the user and system time of all the server's threads so far.
func (s *Server) CPUTime() (time.Duration, error) {
	const schedulerClock = 2 // The id is what clock_getcpuclockid(3) computes.
	var used unix.Timespec
	err := unix.ClockGettime(int32(^s.cmd.Process.Pid<<3|schedulerClock), &used)
	return time.Duration(used.Nano()), err
}

// Memory is a process's resident set, now and at its peak.
type Memory struct{ ResidentBytes, PeakBytes int64 }

// Memory reads the server's resident set from /proc.
func (s *Server) Memory() (memory Memory, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.cmd.Process.Pid))
	for line := range strings.Lines(string(status)) {
		for name, field := range map[string]*int64{"VmRSS:": &memory.ResidentBytes, "VmHWM:": &memory.PeakBytes} {
			if words := strings.Fields(line); len(words) > 1 && words[0] == name {
				kilobytes, parseErr := strconv.ParseInt(words[1], 10, 64)
				*field, err = kilobytes<<10, errors.Join(err, parseErr)
			}
		}
	}
	return memory, err
}

// Median returns the middle one of what pick takes from the samples.
func Median[Sample any](samples []Sample, pick func(Sample) float64) float64 {
	values := make([]float64, len(samples))
	for i, sample := range samples {
		values[i] = pick(sample)
	}
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}
