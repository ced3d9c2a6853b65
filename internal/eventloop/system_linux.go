package eventloop

import (
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

func readinessOf(event netpoll.IOEvent, flags netpoll.IOFlags) readiness {
	broken := netpoll.IsErrorEvent(event, flags)
	return readiness{
		readable: netpoll.IsReadEvent(event),
		writable: netpoll.IsWriteEvent(event) || broken,
		hungUp:   event&unix.EPOLLRDHUP != 0 || broken,
		broken:   broken,
	}
}

// receive and send never block, so they skip the scheduler's bookkeeping; and
// as socket calls they skip the kernel's file layer.
func receive(fd int, buffer []byte) (int, error) {
	return transfer(unix.SYS_RECVFROM, fd, buffer, 0)
}

func send(fd int, data []byte) (int, error) {
	return transfer(unix.SYS_SENDTO, fd, data, unix.MSG_NOSIGNAL)
}

func transfer(call uintptr, fd int, buffer []byte, flags uintptr) (int, error) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(len(buffer)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// openWakeup returns an eventfd. Edge-triggered, it reports every write without
// ever being read, and its counter takes centuries to fill.
func openWakeup() (watched, written int, err error) {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	return fd, fd, os.NewSyscallError("eventfd", err)
}

func signalWakeup(fd int) {
	one := uint64(1)
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(fd), uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
}

func clearWakeup(int) {}

// sleeper is a timerfd, to which the kernel's timer slack does not apply.
type sleeper int

func openSleeper() (sleeper, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	return sleeper(fd), os.NewSyscallError("timerfd_create", err)
}

// sleep does not tell the scheduler, whose hand-over would cost more. A signal ends it early.
func (s sleeper) sleep(span time.Duration) {
	alarm, expiries := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(span))}, uint64(0)
	if _, _, errno := unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(s), 0, uintptr(unsafe.Pointer(&alarm)), 0, 0, 0); errno == 0 {
		_, _, _ = unix.RawSyscall(unix.SYS_READ, uintptr(s), uintptr(unsafe.Pointer(&expiries)), unsafe.Sizeof(expiries))
	}
}

func (s sleeper) close() { _ = unix.Close(int(s)) }

// CalmRuntime is for a program that is mostly one loop on one processor. Go's
// monitor thread takes that processor away whenever the loop waits, and then
// wakes every 20 µs to watch it, which costs up to a sixth of the CPU time. A
// millisecond of slack on the process's timers keeps it asleep. The call has no
// effect in a program built with cgo.
func CalmRuntime() {
	if runtime.GOMAXPROCS(0) == 1 {
		_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(time.Millisecond), 0)
	}
}
