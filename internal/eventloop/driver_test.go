package eventloop_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"keyway/internal/eventloop"
	"keyway/internal/testkit"
)

// crowdSize is more connections than a batch holds, and fewer than the poller reports at once.
const crowdSize = 24

// crowd is connections whose input arrives in one batch of events. Each echoes lines, but
// the first to hear any does something else before that.
type crowd struct {
	loop    *eventloop.Loop
	clients []net.Conn
	servers []*member
	first   func(*member) // runs once
}

type member struct {
	echo
	crowd *crowd
}

func (m *member) OnInput(input []byte) int {
	if first := m.crowd.first; first != nil {
		m.crowd.first = nil
		first(m)
	}
	return m.echo.OnInput(input)
}

// gather connects over Unix sockets, where what has been written has also arrived.
func gather(t *testing.T, driver eventloop.Driver) *crowd {
	c := &crowd{loop: startLoop(t, driver)}
	listener, err := net.Listen("unix", testkit.SocketDir(t)+"/s")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for range crowdSize {
		c.clients = append(c.clients, dial(t, "unix", listener.Addr().String()))
		accepted, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		m := &member{echo: echo{closed: make(chan error, 1)}, crowd: c}
		socket, err := eventloop.Detach(accepted)
		if err == nil {
			onLoop(c.loop, func() { m.conn, err = c.loop.Adopt(socket, m) })
		}
		if err != nil {
			t.Fatal(err)
		}
		c.servers = append(c.servers, m)
	}
	return c
}

func lineOf(client int) string { return fmt.Sprintf("I am client %d\n", client) }

// speak has every client send its line, and then a task posted, while the loop is kept from polling.
func (c *crowd) speak(first func(*member), task func()) {
	posted, done := make(chan struct{}), make(chan struct{})
	afterAPoll := func(next func()) { c.loop.NewTimer(next).Reset(0) }
	speak := func() {
		c.first = first
		for i, client := range c.clients {
			_, _ = io.WriteString(client, lineOf(i)) // The echo will be missed.
		}
		c.loop.Post(func() { task(); close(done) })
	}
	c.loop.Post(func() {
		<-posted // The poller must be done with this Post, or it would run the next one without a poll.
		afterAPoll(func() { afterAPoll(speak) })
	})
	close(posted)
	<-done
}

func (c *crowd) expectEchoes(t *testing.T) {
	t.Helper()
	for i, client := range c.clients {
		if got, err := io.ReadAll(io.LimitReader(client, int64(len(lineOf(i))))); string(got) != lineOf(i) {
			t.Fatalf("client %d got %q and %v", i, got, err)
		}
	}
}

func TestInputThatHasArrivedIsHandledBeforeALaterTask(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		c := gather(t, driver)
		c.speak(nil, func() {
			for i, m := range c.servers {
				if m.consumed == 0 {
					t.Errorf("the task overtook client %d", i)
				}
			}
		})
		c.expectEchoes(t)
	})
}

func TestAConnectionThatAnotherPausesHearsNothingAndLosesNothing(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		c := gather(t, driver)
		var pauser *member
		c.speak(func(first *member) {
			pauser = first
			for _, m := range c.servers {
				m.conn.Pause()
			}
		}, func() {
			for i, m := range c.servers {
				if m != pauser && m.consumed > 0 {
					t.Errorf("client %d was heard while paused", i)
				}
				m.conn.Resume()
			}
		})
		c.expectEchoes(t)
	})
}

func TestAConnectionThatAnotherExportsTakesAllItsInputAlong(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		c, successor := gather(t, driver), startLoop(t, driver)
		c.speak(func(first *member) {
			for _, m := range c.servers {
				if m == first {
					continue
				}
				file, input, exportErr := m.conn.Export()
				socket, err := eventloop.Import(file)
				if err = errors.Join(exportErr, err); err != nil {
					t.Error(err)
					return
				}
				onLoop(successor, func() { adopt(t, successor, socket, func(conn *eventloop.Conn) { conn.Replay(input) }) })
			}
		}, func() {})
		c.expectEchoes(t)
	})
}

func TestAStuckHandlerServesThoseWhoseInputCameWithItsOwn(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		c := gather(t, driver)
		c.speak(func(stuck *member) {
			stuck.conn.NewNestedLoop().Serve()
			for i, m := range c.servers {
				if m != stuck && m.conn.Sent() == 0 {
					t.Errorf("client %d has no answer", i)
				}
			}
		}, func() {})
		c.expectEchoes(t)
	})
}

func TestEachWriteOfARoundHasItsOwnOutcome(t *testing.T) {
	const whole, partial, refused, closed, outcomes = 0, 1, 2, 3, 4
	message := bytes.Repeat([]byte("x"), 60<<10)
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		c := gather(t, driver)
		onLoop(c.loop, func() {
			for i, m := range c.servers {
				m.conn.Write(message)
				m.conn.Flush()
				switch i % outcomes {
				case partial:
					_ = unix.SetsockoptInt(m.conn.FD(), unix.SOL_SOCKET, unix.SO_SNDBUF, 4096)
				case refused:
					_ = unix.Shutdown(m.conn.FD(), unix.SHUT_WR)
				case closed:
					m.conn.Close()
				}
			}
		})
		for i, m := range c.servers {
			switch i % outcomes {
			case whole:
				if _, err := io.CopyN(io.Discard, c.clients[i], int64(len(message))); err != nil {
					t.Errorf("client %d: %v", i, err)
				}
				onLoop(c.loop, m.conn.Close)
			case partial:
				awaitOnLoop(t, c.loop, "the output starts", func() bool { return m.conn.Sent() > 0 })
				onLoop(c.loop, m.conn.Close)
			}
			cause := <-m.closed
			seen, _ := io.Copy(io.Discard, c.clients[i])
			sent := m.conn.Sent()
			if !map[int]bool{
				whole:   cause == nil && sent == int64(len(message)) && seen == 0,
				partial: cause == nil && sent < int64(len(message)) && seen == sent,
				refused: errors.Is(cause, unix.EPIPE) && sent == 0 && seen == 0,
				closed:  cause == nil && sent == 0 && seen == 0,
			}[i%outcomes] {
				t.Errorf("client %d saw %d more bytes, with %d sent and the cause %v", i, seen, sent, cause)
			}
		}
	})
}

func TestBusyConnectionsEachGetTheirOwnBytesInOrder(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		c := gather(t, driver)
		var clients sync.WaitGroup
		for i, client := range c.clients {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			var text []byte
			for line := 0; len(text) < 1<<20; line++ {
				text = fmt.Appendf(text, "%s\n", strings.Repeat(fmt.Sprintf("%d.%d ", i, line), random.IntN(1<<random.IntN(15))))
			}
			clients.Go(func() {
				for rest := text; len(rest) > 0; {
					n, err := client.Write(rest[:min(1+random.IntN(1<<random.IntN(18)), len(rest))])
					if rest = rest[n:]; err != nil {
						break
					}
				}
				_ = client.(peer).CloseWrite()
			})
			clients.Go(func() {
				if echoed, err := io.ReadAll(client); err != nil || !bytes.Equal(echoed, text) {
					t.Errorf("client %d got %d of %d bytes, and %v", i, len(echoed), len(text), err)
				}
			})
		}
		clients.Wait()
	})
}
