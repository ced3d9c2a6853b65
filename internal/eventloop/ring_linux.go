package eventloop

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ring is an io_uring that is empty between calls. Each operation has MSG_DONTWAIT, so the
// kernel finishes it while it is submitted, with EAGAIN if need be. The ring therefore needs
// no thread of its own, keeps no buffer or socket, and never has anything to cancel.
type ring struct {
	fd       int
	mappings [][]byte

	submissions circle[submission]
	completions circle[completion]
	// current keeps buffers alive and off the stack, which may move, while the kernel has their addresses.
	current []operation
}

// circle is a queue in memory that the kernel shares. Its producer advances
// tail and its consumer head; both count on, and wrap with their 32 bits.
type circle[Entry any] struct {
	head, tail *atomic.Uint32
	entries    []Entry // a power of two
}

func (q *circle[Entry]) at(position uint32) *Entry {
	return &q.entries[position&uint32(len(q.entries)-1)]
}

func openRing() (*ring, error) {
	parameters := ringParameters{flags: setupSubmitAll}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, batchSize, uintptr(unsafe.Pointer(&parameters)), 0)
	if errno != 0 {
		return nil, explainSetup(errno)
	}
	r := &ring{fd: int(fd)} // The kernel has made it close on exec.
	err := r.mapQueues(&parameters)
	if err == nil {
		err = r.probe()
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func explainSetup(errno unix.Errno) error {
	err := os.NewSyscallError("io_uring_setup", errno)
	switch errno {
	case unix.EPERM, unix.EACCES, unix.ENOSYS:
		return fmt.Errorf("the kernel lacks it, or a seccomp profile or kernel.io_uring_disabled forbids it (%w)", err)
	case unix.EINVAL:
		return fmt.Errorf("it takes Linux 5.18 or later (%w)", err)
	}
	return err
}

func (r *ring) mapQueues(p *ringParameters) error {
	s, c := &p.submissions, &p.completions
	queues, err := r.mmap(queuesOffset, max(
		s.order+p.submissionEntries*uint32(unsafe.Sizeof(uint32(0))),
		c.entries+p.completionEntries*uint32(unsafe.Sizeof(completion{}))))
	if err != nil {
		return err
	}
	entries, err := r.mmap(submissionsOffset, p.submissionEntries*uint32(unsafe.Sizeof(submission{})))
	if err != nil {
		return err
	}
	r.submissions = circle[submission]{
		within[atomic.Uint32](queues, s.head), within[atomic.Uint32](queues, s.tail),
		unsafe.Slice(within[submission](entries, 0), p.submissionEntries),
	}
	r.completions = circle[completion]{
		within[atomic.Uint32](queues, c.head), within[atomic.Uint32](queues, c.tail),
		unsafe.Slice(within[completion](queues, c.entries), p.completionEntries),
	}
	// The kernel finds submissions through a list of indices, here always in their own order.
	order := unsafe.Slice(within[uint32](queues, s.order), p.submissionEntries)
	for i := range order {
		order[i] = uint32(i)
	}
	return nil
}

func (r *ring) mmap(offset int64, size uint32) ([]byte, error) {
	mapping, err := unix.Mmap(r.fd, offset, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err == nil {
		r.mappings = append(r.mappings, mapping)
	}
	return mapping, os.NewSyscallError("mmap", err)
}

func within[T any](mapping []byte, offset uint32) *T { return (*T)(unsafe.Pointer(&mapping[offset])) }

// probe tries what the ring relies on, since a sandbox may allow the setup and no more. The
// send follows the receive, so a kernel that made that wait would give it a byte, and not hang.
func (r *ring) probe() error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(ends[0])
	defer unix.Close(ends[1])
	trial := []operation{{fd: ends[0], bytes: make([]byte, 1)}, {fd: ends[1], bytes: make([]byte, 1), sends: true}}
	if r.perform(trial) < len(trial) || !errors.Is(trial[0].err, unix.EAGAIN) || trial[1].n != 1 {
		return errors.New("a trial of receiving and sending has failed")
	}
	return nil
}

// perform carries out up to batchSize operations, and returns how many have a result. The
// kernel has not seen the others: it may be short of memory.
func (r *ring) perform(operations []operation) (done int) {
	r.current = operations
	first := r.submissions.tail.Load()
	for i := range operations {
		*r.submissions.at(first + uint32(i)) = submissionOf(&operations[i], i)
	}
	r.submissions.tail.Store(first + uint32(len(operations)))
	r.enter(len(operations), 0)
	// The kernel reads the queue only during a call, so what it has left can be taken back.
	taken := r.submissions.head.Load()
	r.submissions.tail.Store(taken)

	done = int(taken - first)
	for missing := done - r.collect(); missing > 0; missing -= r.collect() {
		r.enter(0, missing) // No kernel is known to be late, but none promises not to be.
	}
	r.current = nil
	return done
}

func submissionOf(o *operation, index int) submission {
	s := submission{
		opcode: opReceive, fd: int32(o.fd), messageFlags: unix.MSG_DONTWAIT, tag: uint64(index),
		address: uint64(uintptr(unsafe.Pointer(unsafe.SliceData(o.bytes)))), length: uint32(min(len(o.bytes), math.MaxInt32)),
	}
	if o.sends {
		s.opcode, s.messageFlags = opSend, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL
	}
	return s
}

// enter waits for no peer, so it skips the scheduler's bookkeeping. What it has done shows
// in the queues, whether or not it fails.
func (r *ring) enter(submit, await int) {
	_, _, _ = unix.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(submit), uintptr(await), enterGetEvents, 0, 0)
}

// collect gives the current operations the results that have come, and counts those.
func (r *ring) collect() int {
	head, tail := r.completions.head.Load(), r.completions.tail.Load()
	for position := head; position != tail; position++ {
		c := r.completions.at(position)
		if o := &r.current[c.tag]; c.result < 0 {
			o.err = unix.Errno(-c.result)
		} else {
			o.n = int(c.result)
		}
	}
	r.completions.head.Store(tail)
	return int(tail - head)
}

func (r *ring) close() {
	for _, mapping := range r.mappings {
		_ = unix.Munmap(mapping)
	}
	_ = unix.Close(r.fd)
}
