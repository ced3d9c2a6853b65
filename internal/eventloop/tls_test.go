package eventloop_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func tlsConfigs(t *testing.T) (ofServer, ofClient *tls.Config) {
	certificate := testkit.NewCertificate(t)
	certificate.Client.ServerName = "127.0.0.1"
	return &tls.Config{Certificates: []tls.Certificate{certificate.Pair}}, certificate.Client
}

func shakeHands(t *testing.T, plain net.Conn, config *tls.Config) *tls.Conn {
	t.Helper()
	client := tls.Client(plain, config)
	if err := client.Handshake(); err != nil {
		t.Fatal(err)
	}
	return client
}

func expectText(t *testing.T, from io.Reader, want string) {
	t.Helper()
	if got, err := io.ReadAll(io.LimitReader(from, int64(len(want)))); string(got) != want {
		t.Fatalf("got %.100q and %v, want %.100q", got, err, want)
	}
}

// recorder keeps back what is written to it while it is on.
type recorder struct {
	net.Conn
	isOn bool
	kept []byte
}

func (r *recorder) Write(p []byte) (int, error) {
	if !r.isOn {
		return r.Conn.Write(p)
	}
	r.kept = append(r.kept, p...)
	return len(p), nil
}

func connectRecorder(t *testing.T, loop *eventloop.Loop, network string) (*tls.Conn, *recorder, *echo) {
	ofServer, ofClient := tlsConfigs(t)
	address, accepted, _ := listen(t, loop, network, eventloop.ListenOptions{TLS: ofServer}, nil)
	wire := &recorder{Conn: dial(t, network, address)}
	client := shakeHands(t, wire, ofClient)
	wire.isOn = true
	return client, wire, <-accepted
}

func TestRecordsMaySplitAtEveryByte(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		loop := startLoop(t, driver)
		client, wire, server := connectRecorder(t, loop, "unix")
		lines := []string{"a", "b\n", strings.Repeat("c", 2000) + "\n", "d\n"}
		for _, line := range lines {
			_, _ = io.WriteString(client, line)
		}
		_ = client.CloseWrite()
		_ = wire.SetDeadline(time.Now().Add(testkit.Patience)) // CloseWrite has let it pass.
		for index := range wire.kept {
			if _, err := wire.Conn.Write(wire.kept[index : index+1]); err != nil {
				t.Fatal(err)
			}
			for unread := 1; unread > 0; {
				onLoop(loop, func() { unread, _, _ = unix.Recvfrom(server.conn.FD(), make([]byte, 1), unix.MSG_PEEK) })
			}
		}
		if got, err := io.ReadAll(client); string(got) != strings.Join(lines, "") || err != nil {
			t.Errorf("got %q and %v", got, err)
		}
		if cause := <-server.closed; cause != nil {
			t.Errorf("closed by %v", cause)
		}
	})
}

func TestManySmallRecordsInOneWriteAllArrive(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		client, wire, _ := connectRecorder(t, startLoop(t, driver), "tcp")
		const records = 10_000
		for range records {
			_, _ = io.WriteString(client, "\n")
		}
		if _, err := wire.Conn.Write(wire.kept); err != nil {
			t.Fatal(err)
		}
		expectText(t, client, strings.Repeat("\n", records))
	})
}

func TestADamagedOrCutRecordEndsTheConnectionAfterTheWholeOnes(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		for cause, damage := range map[string]func([]byte) []byte{
			"bad record MAC": func(records []byte) []byte { records[len(records)-1]++; return records },
			"unexpected EOF": func(records []byte) []byte { return records[:len(records)-1] },
		} {
			loop := startLoop(t, driver)
			client, wire, server := connectRecorder(t, loop, "tcp")
			_, _ = io.WriteString(client, "whole\n")
			_, _ = io.WriteString(client, "damaged\n")
			_, _ = wire.Conn.Write(damage(wire.kept))
			_ = wire.Conn.(*net.TCPConn).CloseWrite()
			if got := <-server.closed; got == nil || !strings.Contains(got.Error(), cause) || server.ended.Load() {
				t.Errorf("closed by %v, want %s", got, cause)
			}
			if server.consumed != len("whole\n") {
				t.Errorf("%s: %d bytes were delivered", cause, server.consumed)
			}
		}
	})
}

// A Unix socket takes a small write whole or not at all.
func TestABatchThatTheKernelHasRefusedIsNotSentOnClosing(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		loop := startLoop(t, driver)
		client, _, server := connectRecorder(t, loop, "unix")
		const partBytes = 1 << 10
		var sent int64
		onLoop(loop, func() {
			var eachRound *eventloop.Timer
			eachRound = loop.NewTimer(func() {
				if server.conn.Unsent() < 2*partBytes {
					server.conn.Write(make([]byte, partBytes))
					server.conn.Flush()
					eachRound.Reset(0)
					return
				}
				sent = server.conn.Sent()
				_, _ = io.CopyN(io.Discard, client, sent-partBytes) // This makes room.
				server.conn.Close()
			})
			eachRound.Reset(0)
		})
		<-server.closed
		if rest, _ := io.Copy(io.Discard, client); rest > partBytes {
			t.Errorf("the peer saw %d bytes beyond Sent", rest-partBytes)
		}
	})
}

func TestADetachedConnectionKeepsWhatTLSHasReadAhead(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		ofServer, ofClient := tlsConfigs(t)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		servers := make(chan *tls.Conn)
		go func() {
			plain, _ := listener.Accept() // A failure ends the test below.
			wire := &recorder{Conn: plain}
			server := tls.Server(wire, ofServer)
			_ = server.Handshake()
			wire.isOn = true
			_, _ = io.WriteString(server, "greeting|rest of a record\n")
			_, _ = io.WriteString(server, "another record\n")
			wire.isOn = false
			_, _ = plain.Write(wire.kept)
			servers <- server
		}()
		client, err := resp.DialTLS(t.Context(), "tcp", listener.Addr().String(), ofClient)
		if err != nil {
			t.Fatal(err)
		}
		server := <-servers
		defer server.Close()
		_ = server.SetDeadline(time.Now().Add(testkit.Patience))
		expectText(t, client, "greeting|")

		socket, err := eventloop.Detach(client.Conn)
		if err != nil {
			t.Fatal(err)
		}
		loop := startLoop(t, driver)
		onLoop(loop, func() { adopt(t, loop, socket, nil) })
		client.Close() // as a dial's context does, when it ends at this moment
		expectText(t, server, "rest of a record\nanother record\n")
		_, _ = io.WriteString(server, "later\n")
		expectText(t, server, "later\n")
	})
}

func TestARefusalIsEncrypted(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		ofServer, ofClient := tlsConfigs(t)
		listener, err := eventloop.Listen("tcp", "127.0.0.1:0", eventloop.ListenOptions{TLS: ofServer})
		if err != nil {
			t.Fatal(err)
		}
		loop := startLoop(t, driver)
		onLoop(loop, func() {
			err = loop.Accept(listener, func(socket eventloop.Socket) { socket.Refuse("full") }, func(err error) { t.Error(err) })
		})
		got, readErr := io.ReadAll(shakeHands(t, dial(t, "tcp", listener.Addr().String()), ofClient))
		if err = errors.Join(err, readErr); err != nil || !bytes.Equal(got, []byte("full")) {
			t.Errorf("got %q and %v", got, err)
		}
	})
}

func expectHandshakeError(t *testing.T, err error, client net.Conn, fragment string) {
	t.Helper()
	failure, ok := errors.AsType[*eventloop.HandshakeError](err)
	if !ok || failure.Peer.String() != client.LocalAddr().String() || !strings.Contains(err.Error(), fragment) {
		t.Errorf("got %v, want a failure of %v with %q", err, client.LocalAddr(), fragment)
	}
	if _, err := io.ReadAll(client); err != nil {
		t.Errorf("the client was not closed: %v", err)
	}
}

func TestAHandshakeThatFailsOrTakesTooLongIsReported(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		ofServer, _ := tlsConfigs(t)
		address, _, failed := listen(t, startLoop(t, driver), "tcp", eventloop.ListenOptions{TLS: ofServer}, nil)
		dial(t, "tcp", address).Close() // A probe is no failure.
		plain := dial(t, "tcp", address)
		_, _ = io.WriteString(plain, "PING\r\n")
		expectHandshakeError(t, <-failed, plain, "does not look like a TLS handshake")

		address, _, failed = listen(t, startLoop(t, driver), "tcp", eventloop.ListenOptions{TLS: ofServer, HandshakeTimeout: time.Millisecond}, nil)
		silent := dial(t, "tcp", address)
		expectHandshakeError(t, <-failed, silent, context.DeadlineExceeded.Error())
	})
}

func TestSilentPeersGiveUpTheirPlacesToAClientThatWaits(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		t.Parallel()
		ofServer, ofClient := tlsConfigs(t)
		options := eventloop.ListenOptions{TLS: ofServer, HandshakeTimeout: time.Hour, MaxHandshakes: 1}
		address, _, failed := listen(t, startLoop(t, driver), "tcp", options, nil)
		silent := dial(t, "tcp", address)
		client := shakeHands(t, dial(t, "tcp", address), ofClient)
		if len(failed) == 0 {
			t.Fatal("two handshakes ran at once")
		}
		expectHandshakeError(t, <-failed, silent, "too slow")
		_, _ = io.WriteString(client, "served\n")
		expectText(t, client, "served\n")
	})
}

func TestStoppingALoopEndsItsHandshakes(t *testing.T) {
	underEachDriver(t, func(t *testing.T, driver eventloop.Driver) {
		ofServer, ofClient := tlsConfigs(t)
		loop := startLoop(t, driver)
		address, accepted, _ := listen(t, loop, "tcp", eventloop.ListenOptions{TLS: ofServer, HandshakeTimeout: time.Hour}, nil)
		silent := dial(t, "tcp", address)
		shakeHands(t, dial(t, "tcp", address), ofClient)
		<-accepted
		loop.Stop()
		if _, err := io.ReadAll(silent); err != nil {
			t.Error(err)
		}
	})
}
