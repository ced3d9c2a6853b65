package test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// steadyClients count on their own keys, and take any error or gap for a failure.
type steadyClients struct {
	t       *testing.T
	stop    context.CancelFunc
	clients sync.WaitGroup
	rounds  [4]atomic.Int64
}

// startSteadyClients has a plain client, a deep pipeline, transactions, and one that connects for each command.
func startSteadyClients(t *testing.T, address string) *steadyClients {
	s := &steadyClients{t: t}
	ctx, stop := context.WithCancel(t.Context())
	s.stop = stop
	for i, kind := range []struct {
		batch                 int
		transacts, reconnects bool
	}{{batch: 1}, {batch: 300}, {batch: 1, transacts: true}, {batch: 1, reconnects: true}} {
		client := testkit.Dial(t, address).Client
		s.clients.Go(func() {
			defer func() { client.Close() }()
			for count := 0; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				var err error
				if kind.reconnects {
					var next net.Conn
					if next, err = net.Dial("tcp", address); err == nil {
						client.Close()
						client = resp.NewClient(next)
					}
				}
				if err == nil {
					err = countOn(client, fmt.Sprint("steady:", i), count, kind.batch, kind.transacts)
				}
				if count += kind.batch; err != nil {
					t.Errorf("client %+v: %v", kind, err)
					stop()
				}
				s.rounds[i].Add(1)
			}
		})
	}
	t.Cleanup(s.clients.Wait)
	s.awaitProgress()
	return s
}

func countOn(client *resp.Client, key string, count, batch int, transacts bool) error {
	_ = client.SetDeadline(time.Now().Add(testkit.Patience)) // Do reports a closed connection.
	if transacts {
		var got []byte
		for _, words := range [][]string{{"WATCH", key}, {"MULTI"}, {"INCR", key}, {"EXEC"}} {
			reply, err := client.Do(words...)
			if got = reply.Raw; err != nil {
				return err
			}
		}
		if want := fmt.Sprintf("*1\r\n:%d\r\n", count+1); string(got) != want {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	}
	if _, err := client.Write([]byte(strings.Repeat(string(resp.AppendCommand(nil, "INCR", key)), batch))); err != nil {
		return err
	}
	for want := count + 1; want <= count+batch; want++ {
		if reply, err := client.Receive(); err != nil || reply.Int != int64(want) {
			return fmt.Errorf("got %q, want %d: %w", reply.Raw, want, err)
		}
	}
	return nil
}

func (s *steadyClients) awaitProgress() {
	s.t.Helper()
	for i := range s.rounds {
		goal := s.rounds[i].Load() + 20
		testkit.Eventually(s.t, "every client gets on", func() bool { return s.rounds[i].Load() >= goal || s.t.Failed() })
	}
}

func (s *steadyClients) finish() {
	s.awaitProgress()
	s.stop()
	s.clients.Wait()
}
