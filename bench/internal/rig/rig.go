// Package rig runs servers side by side on Linux and measures them. The server
// under test gets one core to itself, and everything else shares another.
package rig

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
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

// Run runs a program to its end. If it fails, the error holds what it printed.
func Run(ctx context.Context, program string, args ...string) error {
	if output, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}

// Pinned is a command that runs on one core only.
func Pinned(ctx context.Context, core Core, program string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "taskset", append([]string{"-c", strconv.Itoa(int(core)), program}, args...)...)
}

// Pin moves a running process to a core.
func Pin(ctx context.Context, pid int, core Core) error {
	return Run(ctx, "taskset", "--all-tasks", "--pid", "--cpu-list", strconv.Itoa(int(core)), strconv.Itoa(pid))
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
	chooseDriver(s.cmd)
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
