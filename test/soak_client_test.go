package test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// leastRounds are played by every workload, so that it has met all of its paths.
const leastRounds = 20

// allowedError matches the errors that the manual announces for faults. CROSSSLOT is not among them.
var allowedError = regexp.MustCompile(`^(EXECABORT Transaction discarded because of: )?(ERR )?(shard \w+ is unavailable: |the key is being moved )|` +
	`^(ERR|EXECABORT) .*(out of touch with the pool's other proxies|transaction waits for a shard)`)

// workload keeps a model, of bounded size, of keys that nobody else uses.
type workload interface {
	round() error
	// audit runs when no fault is left, and removes the keys.
	audit() error
}

// soakClient keeps to one proxy. That never dies, so a lost connection is a violation.
type soakClient struct {
	*rand.Rand
	soak  *soak
	proxy *keyway
	// ctx ends with close or with the soak, and its connections with it.
	ctx   context.Context
	close context.CancelFunc
	// name is in each of its keys, values and markers.
	name    string
	resp3   bool
	serial  int
	usual   *resp.Client
	failure error
}

func (s *soak) newClient(random *rand.Rand, k *keyway, name string, resp3 bool) *soakClient {
	c := &soakClient{Rand: random, soak: s, proxy: k, name: name, resp3: resp3}
	c.ctx, c.close = context.WithCancel(s.ctx)
	return c
}

// guest is a client for the length of an event.
func (s *soak) guest(random *rand.Rand) *soakClient {
	return s.newClient(random, pick(random, s.proxies...), fmt.Sprint("guest", random.Uint64()), random.IntN(2) == 0)
}

func (c *soakClient) work(ctx context.Context, start func(*soakClient) workload) (err error) {
	defer c.close()
	if c.usual, err = c.connect(); err != nil {
		return err
	}
	load := start(c)
	for round := 0; round < leastRounds || ctx.Err() == nil; round++ {
		if err := load.round(); err != nil {
			return err
		}
		c.soak.linger(c.Rand, 0, 10*time.Millisecond)
	}
	return load.audit()
}

func (c *soakClient) connect() (*resp.Client, error) {
	conn, err := resp.Dial(c.soak.ctx, "tcp", c.proxy.address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(c.ctx, func() { conn.Close() })
	if c.resp3 {
		err = c.exchangeOn(conn, read(func(resp.Value) error { return nil }, "HELLO", "3"))
	}
	return conn, err
}

func (c *soakClient) next() int {
	c.serial++
	return c.serial
}

// step is a command, and the judge of its reply.
type step struct {
	words []string
	judge func(resp.Value) error
}

// read is a command whose check is skipped if its shard is away.
func read(check func(resp.Value) error, words ...string) step {
	return step{words, func(reply resp.Value) error {
		if reply.Err() != nil {
			return nil
		}
		return check(reply)
	}}
}

// write is a command whose outcome is noted. An error must say what that is.
func write(note func(outcome, resp.Value) error, words ...string) step {
	return step{words, func(reply resp.Value) error {
		switch text := reply.String(); {
		case reply.Err() == nil:
			return note(acknowledged, reply)
		case strings.Contains(text, "; the command may have been applied"):
			return note(unknown, reply)
		case strings.HasSuffix(text, "; the command was not applied"):
			return note(refused, reply)
		}
		return fmt.Errorf("the error does not say whether the write was applied")
	}}
}

// exactly is a command that the proxy answers itself.
func exactly(want string, words ...string) step {
	return step{words, func(reply resp.Value) error {
		if string(reply.Raw) != want {
			return fmt.Errorf("want %q", want)
		}
		return nil
	}}
}

func discard(keys ...string) step {
	return write(func(outcome, resp.Value) error { return nil }, append([]string{"UNLINK"}, keys...)...)
}

func (c *soakClient) exchange(steps ...step) error { return c.exchangeOn(c.usual, steps...) }

func (c *soakClient) exchangeOn(conn *resp.Client, steps ...step) error {
	steps = append(steps, c.marker())
	if err := c.send(conn, steps...); err != nil {
		return err
	}
	return c.receive(conn, steps...)
}

// marker shows a reply before it that is missing, doubled or another client's.
func (c *soakClient) marker() step {
	text := fmt.Sprint(c.name, " marker ", c.next())
	return exactly(bulk(text), "ECHO", text)
}

func encode(steps ...step) (pipeline []byte) {
	for _, step := range steps {
		pipeline = resp.AppendCommand(pipeline, step.words...)
	}
	return pipeline
}

func (c *soakClient) send(conn *resp.Client, steps ...step) error {
	_ = conn.SetWriteDeadline(time.Now().Add(testkit.Patience)) // Write reports a closed connection.
	_, err := conn.Write(encode(steps...))
	return err
}

func (c *soakClient) receive(conn *resp.Client, steps ...step) error {
	c.soak.tally.count(requestCounts, "in all", len(steps))
	for _, step := range steps {
		_ = conn.SetReadDeadline(time.Now().Add(testkit.Patience)) // Read reports a closed connection.
		reply, err := conn.Receive()
		if err == nil {
			err = c.screen(reply)
		}
		if err == nil {
			err = step.judge(reply)
		}
		if err != nil {
			return fmt.Errorf("through %s, %.60q got %.300q: %w", c.proxy.address, step.words, reply.Raw, err)
		}
	}
	return nil
}

// screen counts an error that faults may cause, and returns any other.
func (c *soakClient) screen(reply resp.Value) error {
	switch {
	case reply.Err() == nil:
		return nil
	case !allowedError.Match(reply.Text):
		return fmt.Errorf("no fault allows this error")
	case strings.Contains(reply.String(), "may have been applied"):
		c.soak.tally.count(requestCounts, "in doubt", 1)
	default:
		c.soak.tally.count(requestCounts, "failed", 1)
	}
	c.failure = reply.Err()
	return nil
}

// until repeats an attempt until it is done, or shows a violation.
func (c *soakClient) until(what string, attempt func() (done bool, violation error)) (violation error) {
	err := c.soak.persist(what, func() error {
		var done bool
		c.failure = nil
		if done, violation = attempt(); done || violation != nil {
			return nil
		}
		return fmt.Errorf("the last attempt through %s had the error %q", c.proxy.address, fmt.Sprint(c.failure))
	})
	return cmp.Or(violation, err)
}

// insist repeats the steps that plan returns, until none of them gets an error.
func (c *soakClient) insist(plan func() []step) error {
	return c.until("the shards answer", func() (bool, error) {
		err := c.exchange(plan()...)
		return c.failure == nil, err
	})
}
