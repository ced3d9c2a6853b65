package commit_test

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// tap stands in front of a shard, and stops a connection at a chosen command.
type tap struct {
	t       testing.TB
	address string
	running sync.WaitGroup

	mutex sync.Mutex
	traps []*trap
	conns []net.Conn
}

// point is a command, told by some of its text and by how many such come before it.
type point struct {
	text string
	skip int
	// ran lets the command and those behind it through, and keeps their replies back instead.
	ran bool
}

// trap is a point on the first connection that reaches it.
type trap struct {
	point
	t                     testing.TB
	client, server        net.Conn
	sprung, opened, ended chan struct{}
	// resume lets the connection go on.
	resume func()
}

func newTap(t testing.TB, target string) *tap {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p, accepting := &tap{t: t, address: listener.Addr().String()}, make(chan struct{})
	go func() {
		defer close(accepting)
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", target); err != nil {
				client.Close()
			} else {
				p.conns = append(p.conns, client, server)
				p.serve(client, server)
			}
		}
	}()
	t.Cleanup(func() {
		listener.Close()
		<-accepting
		for _, conn := range p.conns {
			conn.Close()
		}
		p.running.Wait()
	})
	return p
}

func (p *tap) stopAt(at point) *trap {
	opened := make(chan struct{})
	x := &trap{point: at, t: p.t, sprung: make(chan struct{}), opened: opened, resume: sync.OnceFunc(func() { close(opened) })}
	p.t.Cleanup(x.resume)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.traps = append(p.traps, x)
	return x
}

func (p *tap) spring(command []byte) *trap {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for i, x := range p.traps {
		if !bytes.Contains(command, []byte(x.text)) {
			continue
		}
		if x.skip--; x.skip < 0 {
			p.traps = slices.Delete(p.traps, i, i+1)
			return x
		}
	}
	return nil
}

func (p *tap) serve(client, server net.Conn) {
	var muted atomic.Pointer[trap]
	ended := make(chan struct{})
	p.running.Go(func() {
		defer server.(*net.TCPConn).CloseWrite() //nolint:errcheck // It may be closed already.
		var parser resp.RequestParser
		var input []byte
		for buffer := make([]byte, 64<<10); ; {
			n, err := client.Read(buffer)
			if input = append(input, buffer[:n]...); err != nil {
				return
			}
			for _, size, _ := parser.Parse(input, nil); size > 0; _, size, _ = parser.Parse(input, nil) {
				if x := p.spring(input[:size]); x != nil {
					x.client, x.server, x.ended = client, server, ended
					if close(x.sprung); x.ran {
						muted.Store(x)
					} else {
						<-x.opened
					}
				}
				_, _ = server.Write(input[:size]) // The other direction notices an end.
				input = input[size:]
			}
		}
	})
	p.running.Go(func() {
		defer close(ended)
		defer client.Close()
		for buffer := make([]byte, 64<<10); ; {
			n, err := server.Read(buffer)
			if x := muted.Load(); x != nil {
				<-x.opened
			}
			if _, _ = client.Write(buffer[:n]); err != nil {
				return
			}
		}
	})
}

func (x *trap) await() {
	x.t.Helper()
	select {
	case <-x.sprung:
	case <-time.After(testkit.Patience):
		x.t.Fatalf("no command with %s has come", x.text)
	}
}

// cut ends the connection, and loses what was kept back.
func (x *trap) cut() {
	x.t.Helper()
	x.await()
	x.client.Close()
	x.server.Close()
	x.resume()
}

// detain ends the connection for the proxy only. deliver lets the shard have what was kept back after all.
func (x *trap) detain() (deliver func()) {
	x.t.Helper()
	x.await()
	x.client.Close()
	return func() {
		x.resume()
		<-x.ended
	}
}
