package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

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
func (s *Server) Memory() (Memory, error) {
	status := fmt.Sprintf("/proc/%d/status", s.cmd.Process.Pid)
	resident, err := procField(status, "VmRSS")
	peak, peakErr := procField(status, "VmHWM")
	return Memory{resident << 10, peak << 10}, errors.Join(err, peakErr)
}

// AvailableBytes is the memory that new processes can take.
func AvailableBytes() (int64, error) {
	kilobytes, err := procField("/proc/meminfo", "MemAvailable")
	return kilobytes << 10, err
}

// WakeUps is how often the server's threads have gone to sleep so far, and so were woken.
func (s *Server) WakeUps() (sum int64, err error) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", s.cmd.Process.Pid))
	for _, status := range threads {
		count, readErr := procField(status, "voluntary_ctxt_switches")
		sum, err = sum+count, errors.Join(err, readErr)
	}
	return sum, err
}

func procField(file, name string) (value int64, err error) {
	text, err := os.ReadFile(file)
	if err == nil {
		_, rest, _ := bytes.Cut(text, []byte("\n"+name+":"))
		_, err = fmt.Sscan(string(rest), &value)
	}
	return value, err
}

// SystemCalls counts those that the server makes during work. It needs perf, and the right
// to use tracepoints; strace would slow the server, which would then batch more.
func (s *Server) SystemCalls(ctx context.Context, work func() error) (int64, error) {
	// perf counts while its command runs, which is from the echo until the input closes.
	perf := exec.CommandContext(ctx, "perf", "stat", "-x,", "-e", "raw_syscalls:sys_enter", "-p", strconv.Itoa(s.cmd.Process.Pid), "--", "sh", "-c", "echo; cat")
	var report strings.Builder
	perf.Stderr = &report
	input, inputErr := perf.StdinPipe()
	output, outputErr := perf.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, perf.Start()); err != nil {
		return 0, fmt.Errorf("install perf (Debian: linux-perf): %w", err)
	}
	_, err := io.ReadFull(output, make([]byte, 1))
	if err == nil {
		err = work()
	}
	err = errors.Join(err, input.Close(), perf.Wait())
	var count int64
	if _, scanErr := fmt.Sscanf(report.String(), "%d,", &count); scanErr != nil {
		return 0, errors.Join(fmt.Errorf("perf printed %q", report.String()), err)
	}
	return count, err
}
