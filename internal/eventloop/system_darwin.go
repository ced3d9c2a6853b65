package eventloop

import (
	"os"
	"syscall"
	"time"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

// kqueue reports each direction in an event of its own, and its end as EV_EOF.
func readinessOf(event netpoll.IOEvent, flags netpoll.IOFlags) readiness {
	ended, writable := netpoll.IsErrorEvent(event, flags), netpoll.IsWriteEvent(event)
	return readiness{
		readable: netpoll.IsReadEvent(event),
		writable: writable,
		hungUp:   ended,
		broken:   ended && writable,
	}
}

func receive(fd int, buffer []byte) (int, error) { return unix.Read(fd, buffer) }

func send(fd int, data []byte) (int, error) { return unix.Write(fd, data) }

// openWakeup returns a pipe, which never holds more than one byte.
func openWakeup() (watched, written int, err error) {
	var ends [2]int
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := unix.Pipe(ends[:]); err != nil {
		return 0, 0, os.NewSyscallError("pipe", err)
	}
	unix.CloseOnExec(ends[0])
	unix.CloseOnExec(ends[1])
	return ends[0], ends[1], nil
}

func signalWakeup(fd int) { _, _ = unix.Write(fd, []byte{1}) }

func clearWakeup(fd int) { _, _ = unix.Read(fd, make([]byte, 1)) }

// sleeper is Go's own timer, which kqueue keeps to the microsecond.
type sleeper struct{}

func openSleeper() (sleeper, error)      { return sleeper{}, nil }
func (sleeper) sleep(span time.Duration) { time.Sleep(span) }
func (sleeper) close()                   {}

// CalmRuntime has an effect only on Linux.
func CalmRuntime() {}
