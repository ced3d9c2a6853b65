package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// replyTimeout is longer than any wait that the proxy allows itself.
const replyTimeout = 20 * time.Second

// load is clients that each send their next batch as soon as the last is answered. One
// thread serves them all with a write and a read for each batch, since the CPU time that
// it takes from the shards would make the sides look more alike than they are.
type load struct {
	work     *workload
	pipeline int
	// replies is what a batch must get, byte for byte.
	replies string
	poller  int
	clients []client
	events  []unix.EpollEvent
	buffer  []byte
}

type client struct {
	// socket blocks, which keeps it out of Go's poller.
	socket  *os.File
	awaited string
	sent    time.Time
}

// connect spreads the clients evenly over the addresses. Close the load even if it fails.
func connect(addresses []string, work *workload, clients, pipeline int) (l *load, err error) {
	l = &load{
		work: work, pipeline: pipeline, replies: strings.Repeat(work.reply, pipeline),
		events: make([]unix.EpollEvent, clients), buffer: make([]byte, 16<<10),
	}
	l.poller, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	for i := 0; err == nil && i < clients; i++ {
		err = l.add(addresses[i%len(addresses)])
	}
	return l, err
}

func (l *load) add(address string) error {
	to, err := net.ResolveTCPAddr("tcp4", address)
	if err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	l.clients = append(l.clients, client{socket: os.NewFile(uintptr(fd), address)})
	return errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.Connect(fd, &unix.SockaddrInet4{Addr: [4]byte(to.IP.To4()), Port: to.Port}),
		unix.EpollCtl(l.poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(len(l.clients) - 1)}))
}

func (l *load) close() {
	for _, c := range l.clients {
		c.socket.Close()
	}
	unix.Close(l.poller)
}

// run sends batches for span, waits for the last replies, and returns how long each batch took.
func (l *load) run(ctx context.Context, span time.Duration) (latencies []time.Duration, err error) {
	began := time.Now()
	for i := range l.clients {
		if err := l.send(&l.clients[i], time.Now()); err != nil {
			return nil, err
		}
	}
	for waiting := len(l.clients); waiting > 0; {
		ready, err := l.poll(ctx)
		if err != nil {
			return nil, err
		}
		for _, event := range ready {
			c := &l.clients[event.Fd]
			if err := l.receive(c); err != nil {
				return nil, err
			}
			if c.awaited != "" {
				continue
			}
			now := time.Now()
			latencies = append(latencies, now.Sub(c.sent))
			if now.Sub(began) >= span {
				waiting--
			} else if err := l.send(c, now); err != nil {
				return nil, err
			}
		}
	}
	return latencies, nil
}

func (l *load) poll(ctx context.Context) ([]unix.EpollEvent, error) {
	count, err := unix.EpollWait(l.poller, l.events, int(replyTimeout.Milliseconds()))
	switch {
	case errors.Is(err, unix.EINTR):
		return nil, ctx.Err()
	case err != nil:
		return nil, err
	case count == 0:
		return nil, fmt.Errorf("no reply came for %v", replyTimeout)
	}
	return l.events[:count], ctx.Err()
}

func (l *load) send(c *client, now time.Time) error {
	c.awaited, c.sent = l.replies, now
	_, err := c.socket.Write(l.work.batch(l.pipeline))
	return err
}

func (l *load) receive(c *client) error {
	size, err := c.socket.Read(l.buffer)
	if err != nil {
		return fmt.Errorf("reading from %s: %w", c.socket.Name(), err)
	}
	if size > len(c.awaited) || string(l.buffer[:size]) != c.awaited[:size] {
		return fmt.Errorf("%s answered %q, not %q", c.socket.Name(), l.buffer[:size], c.awaited)
	}
	c.awaited = c.awaited[size:]
	return nil
}
