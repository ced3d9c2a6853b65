package test

import (
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"time"

	"keyway/hotkey"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// slowReadBytes for each of slowReads is more than the sockets and the proxy hold for a client.
const (
	slowReadBytes = 256 << 10
	slowReads     = 64
)

// visit is an event in which a client comes, with a key that has a value, and goes.
func (s *soak) visit(name string, padding int, act func(*soakClient, *register) error) event {
	return event{name, func(random *rand.Rand) (err error) {
		c := s.guest(random)
		defer c.close()
		if c.usual, err = c.connect(); err != nil {
			return err
		}
		r := &register{key: c.name + ":value"}
		if err := c.insist(func() []step { return []step{r.set(c.next(), padding)} }); err != nil {
			return err
		}
		if err := act(c, r); err != nil {
			return err
		}
		return c.insist(func() []step { return []step{discard(r.key)} })
	}}
}

func (s *soak) rudeClients() []series {
	return []series{
		{[]event{s.visit("slow reader", slowReadBytes, readSlowly)}, 4 * time.Second},
		{[]event{
			s.visit("reset in a request", 0, resetInRequest),
			s.visit("reset in a reply", slowReadBytes, resetInReply),
			s.visit("reset with state", 0, resetWithState),
		}, 300 * time.Millisecond},
	}
}

func (s *soak) hotKeys() []series {
	return []series{{[]event{s.visit("hot key", 100, heatAndCool)}, 2 * time.Second}}
}

// readSlowly goes on until the proxy has been left holding replies, for which errors are too short.
func readSlowly(c *soakClient, r *register) error {
	reader, err := c.connect()
	if err != nil {
		return err
	}
	backlog, held := regexp.MustCompile(" name="+c.name+" .* omem=[1-9]"), false
	look := read(func(clients resp.Value) error {
		held = held || backlog.Match(clients.Raw)
		return nil
	}, "CLIENT", "LIST")
	return c.until("the proxy holds replies", func() (bool, error) {
		steps := slices.Concat([]step{exactly(ok, "CLIENT", "SETNAME", c.name)}, slices.Repeat([]step{r.get()}, slowReads),
			[]step{r.set(c.next(), slowReadBytes), r.get(), c.marker()})
		err := c.send(reader, steps...)
		for some := range slices.Chunk(steps, slowReads/2) {
			if c.soak.linger(c.Rand, 100*time.Millisecond, 700*time.Millisecond); err == nil {
				err = cmp.Or(c.exchange(look), c.receive(reader, some...))
			}
		}
		return held, err
	})
}

// reset sends bytes on a new connection, reads as many as asked, and ends it with RST.
func (c *soakClient) reset(request []byte, replyBytes int) error {
	conn, err := c.connect()
	if err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Now().Add(testkit.Patience)) // Write reports a closed connection.
	if _, err = conn.Write(request); err == nil {
		_, err = io.CopyN(io.Discard, conn.Conn, int64(replyBytes))
	}
	c.soak.linger(c.Rand, 0, 5*time.Millisecond)
	return errors.Join(err, conn.Conn.(*net.TCPConn).SetLinger(0), conn.Close())
}

// resetInRequest leaves a write unfinished, which must then have no effect.
func resetInRequest(c *soakClient, r *register) error {
	unfinished := encode(r.set(c.next(), c.IntN(largeValueBytes)))
	if err := c.reset(append(encode(r.get(), r.get()), unfinished[:c.IntN(len(unfinished))]...), 0); err != nil {
		return err
	}
	return c.exchange(r.get())
}

// resetInReply reads fewer bytes than even errors would have.
func resetInReply(c *soakClient, r *register) error {
	return c.reset(encode(slices.Repeat([]step{r.get(), getMany([]*register{r, {key: c.name}})}, 8)...), 1+c.IntN(100))
}

// resetWithState leaves behind each thing that a proxy keeps for a client.
func resetWithState(c *soakClient, r *register) error {
	for _, commands := range [][][]string{
		{{"BLPOP", c.name + ":one", c.name + ":other", "0"}, {"GET", r.key}},
		{{"SUBSCRIBE", c.name}, {"PSUBSCRIBE", c.name + "*"}},
		{{"WATCH", r.key}, {"MULTI"}, {"DEL", r.key}},
		{{"CLIENT", "TRACKING", "ON"}, {"GET", r.key}},
		{{"WAIT", "9", "0"}},
	} {
		var steps []step
		for _, words := range commands {
			steps = append(steps, step{words: words})
		}
		if err := c.reset(encode(steps...), 0); err != nil {
			return err
		}
	}
	return c.exchange(r.get())
}

// heatAndCool reads a key hard, with a few writes, until well after it is relieved.
func heatAndCool(c *soakClient, r *register) error {
	const reliefRounds = 5
	// look ignores a failure to ask, since the proxy may have no descriptor for that.
	look := func() (answered, hot, relieved bool) {
		report, err := c.proxy.admin().HotKeys(c.ctx, "")
		for _, key := range report.Hot {
			if string(key.Name) == r.key {
				return true, true, key.Treatment == hotkey.Copied || key.Treatment == hotkey.Cached
			}
		}
		return err == nil, false, false
	}
	// A treatment is only a decision. Reads go to the original while a fault keeps the proxy from a share or from making copies.
	rounds, spared := 0, 0
	err := c.until("the key is relieved", func() (bool, error) {
		_, metrics, _ := c.proxy.tryGet("/metrics")
		before := spared
		spared = max(spared, sumSeries(metrics, "keyway_hotkey_copy_reads_total")+sumSeries(metrics, "keyway_hotkey_cache_reads_total"))
		if _, _, relieved := look(); relieved && spared > before {
			rounds++
		}
		// Reads in a pipeline with the write go to the original, so most pipelines have none.
		reads := slices.Repeat([]step{r.get()}, 50)
		err := c.exchange(slices.Insert(slices.Clip(reads), c.IntN(len(reads)), r.set(c.next(), 100))...)
		for i := 0; i < 20 && err == nil; i++ {
			err = c.exchange(reads...)
		}
		return rounds == reliefRounds, err
	})
	if err != nil {
		return err
	}
	return c.until("the key cools", func() (bool, error) {
		answered, hot, _ := look()
		return answered && !hot, nil
	})
}
