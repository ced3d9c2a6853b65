package eventloop

import (
	"errors"
	"math"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func testRing(t *testing.T) *ring {
	r, err := openRing()
	if err != nil {
		t.Skipf("%s is skipped: %v", t.Name(), err)
	}
	t.Cleanup(r.close)
	return r
}

// socketPair is blocking, so that only the ring's own flags keep it from waiting.
func socketPair(t *testing.T) (left, right int) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = unix.Close(ends[0]), unix.Close(ends[1]) })
	return ends[0], ends[1]
}

func TestTheRingsStructuresHaveTheKernelsSizes(t *testing.T) {
	got := [...]uintptr{unsafe.Sizeof(ringParameters{}), unsafe.Sizeof(submission{}), unsafe.Sizeof(completion{})}
	if want := [...]uintptr{120, 64, 16}; got != want {
		t.Errorf("got %d, want %d", got, want)
	}
}

// Where the setup is allowed, a ring that fails its probe would have every test of it skipped.
func TestARingOpensWhereverTheKernelSetsOneUp(t *testing.T) {
	r, err := openRing()
	if err == nil {
		r.close()
	} else if _, isRefusal := errors.AsType[unix.Errno](err); !isRefusal {
		t.Error(err)
	}
}

func TestEveryOperationEndsAtOnceWithItsOwnResult(t *testing.T) {
	r := testRing(t)
	left, right := socketPair(t)
	shut, ended := socketPair(t)
	_ = unix.Shutdown(shut, unix.SHUT_WR)
	huge := make([]byte, 16<<20)
	operations := []operation{
		{fd: right, bytes: make([]byte, 1)},
		{fd: left, bytes: huge, sends: true},
		{fd: left, bytes: huge, sends: true},
		{fd: math.MaxInt32, bytes: huge},
		{fd: shut, bytes: huge, sends: true},
		{fd: ended, bytes: huge},
		{fd: right, bytes: huge},
	}
	if done := r.perform(operations); done != len(operations) {
		t.Fatalf("%d were done", done)
	}
	for i, want := range []error{unix.EAGAIN, nil, unix.EAGAIN, unix.EBADF, unix.EPIPE, nil, nil} {
		if !errors.Is(operations[i].err, want) {
			t.Errorf("operation %d: got %v, want %v", i, operations[i].err, want)
		}
	}
	if sent, atEnd, received := operations[1].n, operations[5].n, operations[6].n; sent == 0 || sent == len(huge) || received != sent || atEnd != 0 {
		t.Errorf("sent %d bytes and received %d, and %d after the end", sent, received, atEnd)
	}
}

func TestWhatTheKernelDidNotTakeIsNeverSentLater(t *testing.T) {
	r := testRing(t)
	left, right := socketPair(t)
	fd := r.fd
	r.fd = -1
	if done := r.perform([]operation{{fd: left, bytes: []byte("stale"), sends: true}}); done != 0 {
		t.Errorf("%d were done", done)
	}
	r.fd = fd
	room := make([]byte, 64)
	operations := []operation{{fd: left, bytes: []byte("fresh"), sends: true}, {fd: right, bytes: room}}
	if done := r.perform(operations); done != 2 || string(room[:operations[1].n]) != "fresh" {
		t.Errorf("%d were done, and %q arrived", done, room[:operations[1].n])
	}
}

// forbid has a system call fail, as a container's profile does, on a thread that ends with the test.
func forbid(t *testing.T, call uint32) {
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) // The next call tells.
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		t.Skipf("%s is skipped: seccomp: %v", t.Name(), errno)
	}
}

func TestWhereIOUringIsForbiddenAutoIsThePollerAndForcingItFails(t *testing.T) {
	for name, call := range map[string]uint32{"setup": unix.SYS_IO_URING_SETUP, "enter": unix.SYS_IO_URING_ENTER} {
		t.Run(name, func(t *testing.T) {
			forbid(t, call)
			if _, err := New(IOUring); err == nil || !strings.Contains(err.Error(), "io_uring cannot be used here") {
				t.Errorf("got %v", err)
			}
			loop, err := New(Auto)
			if err != nil {
				t.Fatal(err)
			}
			loop.Stop()
			if err := loop.Run(); err != nil || loop.Driver() != Poller {
				t.Errorf("ran on %v, and %v", loop.Driver(), err)
			}
		})
	}
}
