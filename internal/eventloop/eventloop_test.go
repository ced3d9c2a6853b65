package eventloop_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"keyway/internal/eventloop"
	"keyway/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func underEachDriver(t *testing.T, test func(*testing.T, eventloop.Driver)) {
	for _, driver := range []eventloop.Driver{eventloop.Poller, eventloop.IOUring} {
		t.Run(driver.String(), func(t *testing.T) {
			testkit.NeedDriver(t, driver)
			test(t, driver)
		})
	}
}

func startLoop(t *testing.T, driver eventloop.Driver) *eventloop.Loop {
	loop, err := eventloop.New(driver)
	if err != nil {
		t.Fatal(err)
	}
	stopped := make(chan error)
	go func() { stopped <- loop.Run() }()
	t.Cleanup(func() {
		loop.Stop()
		if err := <-stopped; err != nil {
			t.Error(err)
		}
	})
	return loop
}

func onLoop(loop *eventloop.Loop, task func()) {
	done := make(chan struct{})
	loop.Post(func() { task(); close(done) })
	<-done
}

// echo answers whole lines, and closes once its peer has stopped sending.
type echo struct {
	conn   *eventloop.Conn
	ended  atomic.Bool
	closed chan error

	consumed      int
	drains        atomic.Int64
	closesOnDrain atomic.Bool
}

func (e *echo) OnInput(input []byte) int {
	lines := input[:bytes.LastIndexByte(input, '\n')+1]
	e.conn.Pass(lines)
	e.conn.Flush()
	e.consumed += len(lines)
	return len(lines)
}

func (e *echo) OnDrain() {
	if e.drains.Add(1); e.closesOnDrain.Load() {
		e.conn.Close()
	}
}

func (e *echo) OnEOF() {
	if e.ended.Store(true); e.conn.Unconsumed() == 0 {
		e.conn.CloseAfterFlush()
	}
}

func (e *echo) OnClose(cause error) { e.closed <- cause }

// transport is how a test's two ends are connected.
type transport struct {
	network    string
	tlsVersion uint16 // or 0 for none
	driver     eventloop.Driver
}

func overEachTransport(t *testing.T, test func(*testing.T, transport)) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		for name, over := range map[string]transport{
			"tcp": {"tcp", 0, driver}, "unix": {"unix", 0, driver},
			"tls 1.2": {"tcp", tls.VersionTLS12, driver}, "tls 1.3": {"tcp", tls.VersionTLS13, driver},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, over)
			})
		}
	})
}

// listen serves each connection with an echo. prepare runs before any event.
func listen(t *testing.T, loop *eventloop.Loop, network string, options eventloop.ListenOptions, prepare func(*eventloop.Conn)) (address string, accepted chan *echo, failed chan error) {
	if address = "127.0.0.1:0"; network == "unix" {
		address = testkit.SocketDir(t) + "/s"
	}
	listener, err := eventloop.Listen(network, address, options)
	if err != nil {
		t.Fatal(err)
	}
	accepted, failed = make(chan *echo, 8), make(chan error, 8)
	onLoop(loop, func() {
		err = loop.Accept(listener, func(socket eventloop.Socket) { accepted <- adopt(t, loop, socket, prepare) }, func(err error) { failed <- err })
	})
	if err != nil {
		t.Fatal(err)
	}
	return listener.Addr().String(), accepted, failed
}

func adopt(t *testing.T, loop *eventloop.Loop, socket eventloop.Socket, prepare func(*eventloop.Conn)) *echo {
	e := &echo{closed: make(chan error, 1)}
	var err error
	if e.conn, err = loop.Adopt(socket, e); err != nil {
		t.Error(err)
	} else if prepare != nil {
		prepare(e.conn)
	}
	return e
}

func dial(t *testing.T, network, address string) net.Conn {
	client, err := net.Dial(network, address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	_ = client.SetDeadline(time.Now().Add(testkit.Patience))
	return client
}

// peer is a test's end of a connection.
type peer interface {
	net.Conn
	CloseWrite() error
}

// connect returns both ends of a connection.
func connect(t *testing.T, loop *eventloop.Loop, over transport, prepare func(*eventloop.Conn)) (peer, *echo) {
	if over.tlsVersion == 0 {
		address, accepted, _ := listen(t, loop, over.network, eventloop.ListenOptions{}, prepare)
		return dial(t, over.network, address).(peer), <-accepted
	}
	ofServer, ofClient := tlsConfigs(t)
	ofServer.MaxVersion = over.tlsVersion
	address, accepted, _ := listen(t, loop, over.network, eventloop.ListenOptions{TLS: ofServer}, prepare)
	return shakeHands(t, dial(t, over.network, address), ofClient), <-accepted
}

func reset(client net.Conn) {
	if secure, ok := client.(*tls.Conn); ok {
		client = secure.NetConn()
	}
	if tcp, ok := client.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	client.Close()
}

func TestAllOutputArrivesAfterThePeerStopsSending(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var text []byte
	for len(text) < 24<<20 {
		text = append(append(text, bytes.Repeat([]byte{'a' + byte(random.IntN(26))}, random.IntN(1<<random.IntN(21)))...), '\n')
	}
	overEachTransport(t, func(t *testing.T, over transport) {
		client, server := connect(t, startLoop(t, over.driver), over, nil)
		if _, err := client.Write(text); err != nil {
			t.Fatal(err)
		}
		_ = client.CloseWrite() // Reading would hang.
		if echoed, err := io.ReadAll(client); err != nil || !bytes.Equal(echoed, text) {
			t.Errorf("got %d of %d bytes, and %v", len(echoed), len(text), err)
		}
		if cause := <-server.closed; cause != nil {
			t.Errorf("closed by %v", cause)
		}
	})
}

func TestAPausedConnectionSlowsItsPeerDown(t *testing.T) {
	flood := bytes.Repeat([]byte("\n"), 128<<20)
	overEachTransport(t, func(t *testing.T, over transport) {
		loop := startLoop(t, over.driver)
		client, server := connect(t, loop, over, (*eventloop.Conn).Pause)
		_ = client.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
		sent, err := client.Write(flood)
		if !errors.Is(err, os.ErrDeadlineExceeded) || sent > 64<<20 {
			t.Fatalf("wrote %d bytes, and %v", sent, err)
		}
		onLoop(loop, func() {
			if held, sent := server.conn.Unconsumed(), server.conn.Sent(); held > 128<<10 || sent > 0 {
				t.Errorf("while paused, %d bytes were read and %d answered", held, sent)
			}
			server.conn.Resume()
		})
		if _, err := io.CopyN(io.Discard, client, int64(sent)); err != nil {
			t.Fatal(err)
		}
	})
}

func TestAPausedConnectionHearsOfTheEndAndKeepsItsInput(t *testing.T) {
	overEachTransport(t, func(t *testing.T, over transport) {
		loop := startLoop(t, over.driver)
		client, server := connect(t, loop, over, (*eventloop.Conn).Pause)
		_, _ = client.Write([]byte("kept\n"))
		_ = client.CloseWrite()
		testkit.Eventually(t, "the end is reported", server.ended.Load)
		onLoop(loop, server.conn.Resume)
		if echoed, _ := io.ReadAll(io.LimitReader(client, 5)); string(echoed) != "kept\n" {
			t.Errorf("got %q", echoed)
		}
	})
}

func TestCloseWriteFollowsTheOutputAndLeavesInputOpen(t *testing.T) {
	words := bytes.Repeat([]byte("last words"), 1<<20)
	overEachTransport(t, func(t *testing.T, over transport) {
		loop := startLoop(t, over.driver)
		client, server := connect(t, loop, over, func(conn *eventloop.Conn) {
			conn.Write(words)
			conn.CloseWrite()
		})
		if got, err := io.ReadAll(client); !bytes.Equal(got, words) || err != nil {
			t.Errorf("got %d bytes and %v", len(got), err)
		}
		_, _ = client.Write([]byte("more"))
		awaitOnLoop(t, loop, "the input arrives", func() bool { return server.conn.Unconsumed() == len("more") })
	})
}

func awaitOnLoop(t *testing.T, loop *eventloop.Loop, what string, condition func() bool) {
	t.Helper()
	testkit.Eventually(t, what, func() (holds bool) {
		onLoop(loop, func() { holds = condition() })
		return holds
	})
}

// backlogBytes is more than the kernel's buffers hold.
const backlogBytes = 16 << 20

func writeBacklog(conn *eventloop.Conn) {
	for part := make([]byte, backlogBytes/4096); conn.Unsent() < backlogBytes; {
		conn.Write(part)
	}
	conn.Flush()
}

func TestThePeerSeesNothingBeyondSent(t *testing.T) {
	overEachTransport(t, func(t *testing.T, over transport) {
		loop := startLoop(t, over.driver)
		client, server := connect(t, loop, over, writeBacklog)
		awaitOnLoop(t, loop, "the output starts", func() bool { return server.conn.Sent() > 0 })
		var sent, seen int64
		onLoop(loop, func() {
			// Room in the socket must not draw more out of a connection as it closes.
			sent = server.conn.Sent()
			seen, _ = io.CopyN(io.Discard, client, sent/2)
			server.conn.Close()
		})
		rest, _ := io.Copy(io.Discard, client)
		if seen += rest; seen > sent || seen < sent-64<<10 || sent == backlogBytes {
			t.Errorf("the peer saw %d bytes, and Sent was %d", seen, sent)
		}
		if <-server.closed; server.conn.Sent() != sent {
			t.Errorf("Sent went from %d to %d", sent, server.conn.Sent())
		}
	})
}

func TestWhatCouldNotBeWrittenAtAllIsNotSent(t *testing.T) {
	overEachTransport(t, func(t *testing.T, over transport) {
		loop := startLoop(t, over.driver)
		_, server := connect(t, loop, over, nil)
		onLoop(loop, func() {
			if err := unix.Shutdown(server.conn.FD(), unix.SHUT_WR); err != nil {
				t.Error(err)
			}
			server.conn.Write([]byte("lost"))
			server.conn.Flush()
		})
		if cause := <-server.closed; !errors.Is(cause, unix.EPIPE) || server.conn.Sent() != 0 {
			t.Errorf("closed by %v, with %d bytes sent", cause, server.conn.Sent())
		}
	})
}

func TestADrainIsReportedOnceTheKernelHasAllTheOutput(t *testing.T) {
	overEachTransport(t, func(t *testing.T, over transport) {
		loop := startLoop(t, over.driver)
		client, server := connect(t, loop, over, writeBacklog)
		awaitOnLoop(t, loop, "the output starts", func() bool { return server.conn.Sent() > 0 })
		if server.drains.Load() != 0 {
			t.Error("drained before the peer has read")
		}
		server.closesOnDrain.Store(true)
		if seen, err := io.Copy(io.Discard, client); seen != backlogBytes || err != nil {
			t.Errorf("got %d bytes and %v", seen, err)
		}
		if <-server.closed; server.drains.Load() != 1 || server.conn.Sent() != backlogBytes {
			t.Errorf("%d drains, and %d bytes sent", server.drains.Load(), server.conn.Sent())
		}
	})
}

func TestInputOutlivesAPeerThatHasGone(t *testing.T) {
	overEachTransport(t, func(t *testing.T, over transport) {
		loop := startLoop(t, over.driver)
		client, server := connect(t, loop, over, (*eventloop.Conn).OutlivePeer)
		_, _ = client.Write([]byte("unfinished"))
		awaitOnLoop(t, loop, "the input arrives", func() bool { return server.conn.Unconsumed() > 0 })
		onLoop(loop, func() { writeBacklog(server.conn) })
		reset(client)
		awaitOnLoop(t, loop, "the output is dropped", func() bool { return server.ended.Load() && server.conn.Unsent() == 0 })
		onLoop(loop, func() {
			if c := server.conn; c.Closed() || c.Unconsumed() != len("unfinished") || c.Sent() != backlogBytes {
				t.Errorf("closed: %v, with %d bytes held and %d sent", c.Closed(), c.Unconsumed(), c.Sent())
			}
		})
	})
}

func TestAResetIsReportedAsTheCause(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		for _, over := range []transport{{network: "tcp"}, {network: "tcp", tlsVersion: tls.VersionTLS13}} {
			client, server := connect(t, startLoop(t, driver), over, (*eventloop.Conn).Pause)
			reset(client)
			if cause := <-server.closed; cause == nil {
				t.Errorf("%v: no cause", over)
			}
		}
	})
}

func TestTimersFireInOrderAndNeverEarly(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		loop, fired := startLoop(t, driver), make(chan int, 5)
		onLoop(loop, func() {
			set := loop.Elapsed()
			for _, milliseconds := range []int{30, 0, 20, 10, 5} {
				delay := time.Duration(milliseconds) * time.Millisecond
				timer := loop.NewTimer(func() {
					if loop.Elapsed()-set < delay {
						t.Errorf("the timer for %v was early", delay)
					}
					fired <- milliseconds
				})
				timer.Reset(time.Hour)
				if timer.Reset(delay); delay == 5*time.Millisecond {
					timer.Stop()
				}
			}
		})
		if got := []int{<-fired, <-fired, <-fired, <-fired}; !slices.Equal(got, []int{0, 10, 20, 30}) {
			t.Errorf("fired in the order %d", got)
		}
	})
}

func TestEndlessWorkInSlicesLetsConnectionsAndTasksIn(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		loop := startLoop(t, driver)
		onLoop(loop, func() {
			var again *eventloop.Timer
			again = loop.NewTimer(func() { again.Reset(0) })
			again.Reset(0)
		})
		client, _ := connect(t, loop, transport{network: "tcp"}, nil)
		_, _ = client.Write([]byte("\n"))
		if _, err := client.Read(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
	})
}

func TestEveryTaskThatPostAcceptsRunsEvenAsTheLoopStops(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		for range 50 {
			loop, err := eventloop.New(driver)
			if err != nil {
				t.Fatal(err)
			}
			var accepted atomic.Int64
			var ran int64
			var posters sync.WaitGroup
			for range 3 {
				posters.Go(func() {
					for i := 0; i < 200 && loop.Post(func() { ran++ }); i++ {
						accepted.Add(1)
					}
					loop.Stop()
				})
			}
			err = loop.Run()
			if posters.Wait(); err != nil || ran != accepted.Load() {
				t.Fatalf("ran %d of %d, and %v", ran, accepted.Load(), err)
			}
		}
	})
}

func TestOnlyASocketFileThatNobodyListensOnIsReplaced(t *testing.T) {
	path := testkit.SocketDir(t) + "/s"
	earlier, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := eventloop.Listen("unix", path, eventloop.ListenOptions{}); err == nil {
		t.Fatal("took a live socket's place")
	}
	earlier.SetUnlinkOnClose(false)
	earlier.Close()
	listener, err := eventloop.Listen("unix", path, eventloop.ListenOptions{Mode: 0o640})
	if err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o640 {
		t.Errorf("got %v and %v", info, err)
	}
	listener.Close()
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the file is left: %v", err)
	}
}
