//go:build linux

package test

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"keyway/internal/testkit"
)

// pour writes until the end, or until the server closes the connection.
func pour(c *testkit.Conn, requests stream) (disconnected bool) {
	for text := range requests {
		_ = c.SetWriteDeadline(time.Now().Add(testkit.Patience)) // Write reports a closed connection.
		if _, err := c.Write([]byte(text)); err != nil {
			return !errors.Is(err, os.ErrDeadlineExceeded)
		}
	}
	return false
}

// send pours requests on a new connection, while the caller reads from it.
func (t *trial) send(requests ...stream) *testkit.Conn { return t.sendTo(t.address, requests...) }

func (t *trial) sendTo(address string, requests ...stream) *testkit.Conn {
	c := testkit.Dial(t, address)
	var pouring sync.WaitGroup
	pouring.Go(func() { pour(c, chain(requests...)) })
	t.Cleanup(func() {
		c.Close()
		pouring.Wait()
	})
	return c
}

// expect checks that the next replies each hold a fragment near their start.
func (t *trial) expect(c *testkit.Conn, count int, fragment string) {
	t.Helper()
	for i := range count {
		if reply := c.Receive().Raw; !strings.Contains(string(reply[:min(len(reply), 300)]), fragment) {
			t.Fatalf("reply %d is %.300q, want %q in it", i, reply, fragment)
		}
	}
}

// answers is a job whose replies hold these fragments, one each.
func answers(requests stream, fragments ...string) func(*trial) {
	return func(t *trial) {
		c := t.send(requests)
		for _, fragment := range fragments {
			t.expect(c, 1, fragment)
		}
	}
}

// yields is a job whose replies are these very bytes. It holds none of them for long.
func yields(requests stream, replies ...stream) func(*trial) {
	return func(t *trial) {
		c := t.send(requests)
		var got []byte
		for want := range chain(replies...) {
			got = slices.Grow(got[:0], len(want))[:len(want)]
			_ = c.SetReadDeadline(time.Now().Add(testkit.Patience)) // Read reports a closed connection.
			if _, err := io.ReadFull(c, got); err != nil || string(got) != want {
				t.Fatalf("got %.100q (%v), want %.100q", got, err, want)
			}
		}
	}
}

// closes is a job that gets one error, and then the end of its connection.
func closes(requests stream, fragment string) func(*trial) {
	return func(t *trial) {
		c := t.send(requests)
		t.expect(c, 1, fragment)
		c.ExpectClosed()
	}
}

// dropped is a job whose client never reads, and is disconnected for a reason that is logged.
func dropped(requests stream, reason string) func(*trial) {
	return func(t *trial) {
		t.send(requests)
		t.awaitLog(reason)
	}
}

func (t *trial) awaitLog(fragment string) {
	t.Helper()
	testkit.Eventually(t, "the log says "+fragment, func() bool {
		if t.Exited() {
			t.Fatal("the program has ended")
		}
		return strings.Contains(t.Process.Output(), fragment)
	})
}

// after is a job that needs some data first.
func after(setup stream, replies int, job func(*trial)) func(*trial) {
	return func(t *trial) {
		c := t.send(setup)
		for range replies {
			if err := c.Receive().Err(); err != nil {
				t.Fatal(err)
			}
		}
		job(t)
	}
}

func inTurn(jobs ...func(*trial)) func(*trial) {
	return func(t *trial) {
		for _, job := range jobs {
			job(t)
		}
	}
}
