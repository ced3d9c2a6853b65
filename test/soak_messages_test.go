package test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"keyway/internal/redis/resp"
)

// messagesPerCheck bounds the model.
const messagesPerCheck = 200

// messages publishes to a subscription of its own. A fault may cost messages
// or the connection, but may not double or reorder them.
type messages struct {
	*soakClient
	subscriber *resp.Client
	channel    string
	published  entries
	heard      []int
	// checked is the last number that the model has forgotten.
	checked int
}

func newMessages(c *soakClient) workload {
	return &messages{soakClient: c, channel: c.name + ":news", published: entries{}}
}

func (m *messages) subscribe() (err error) {
	if m.subscriber, err = m.connect(); err != nil {
		return err
	}
	subscribe := read(func(reply resp.Value) error {
		if len(reply.Elements) != 3 || reply.Elements[1].String() != m.channel {
			return errors.New("that confirms nothing")
		}
		return nil
	}, pick(m.Rand, "SUBSCRIBE", "PSUBSCRIBE"), m.channel)
	return m.until("a shard takes the subscription", func() (bool, error) {
		err := cmp.Or(m.send(m.subscriber, subscribe), m.receive(m.subscriber, subscribe))
		if isDisconnection(err) {
			m.subscriber.Close()
			m.subscriber, err = m.connect()
			return false, err
		}
		return m.failure == nil, err
	})
}

// isDisconnection reports whether the proxy has closed a subscriber, which may have missed messages.
func isDisconnection(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)
}

func (m *messages) round() error {
	if _, err := m.publish(); err != nil || len(m.published) < messagesPerCheck {
		return err
	}
	return m.audit()
}

// publish sends a few messages, and listens briefly for the last.
func (m *messages) publish() (lastHeard bool, err error) {
	if m.subscriber == nil {
		if err := m.subscribe(); err != nil {
			return false, err
		}
	}
	var steps []step
	var last int
	for range 1 + m.IntN(4) {
		last = m.next()
		steps = append(steps, write(m.published.note(last, isCount), "PUBLISH", m.channel, fmt.Sprint(last)))
	}
	if err := m.exchange(steps...); err != nil {
		return false, err
	}
	_ = m.subscriber.SetReadDeadline(time.Now().Add(50 * time.Millisecond)) // Read reports a closed connection.
	for {
		message, err := m.subscriber.Receive()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return false, nil
		}
		if isDisconnection(err) {
			m.subscriber.Close()
			m.subscriber = nil
			return false, nil
		}
		size := len(message.Elements)
		if err != nil || size < 3 || message.Elements[size-2].String() != m.channel || (message.Kind == resp.KindPush) != m.resp3 {
			return false, errors.Join(fmt.Errorf("the subscriber of %s got %.300q", m.channel, message.Raw), err)
		}
		m.soak.tally.count(requestCounts, "messages heard", 1)
		number := numberIn(message.Elements[size-1])
		if number > m.checked { // An older one was in doubt, and has come late.
			m.heard = append(m.heard, number)
		}
		if number == last {
			return true, nil
		}
	}
}

func (m *messages) audit() error {
	err := m.until("the subscriber hears again", m.publish)
	if err = cmp.Or(err, m.published.check(m.heard, len(m.published))); err != nil {
		return fmt.Errorf("%s through %s: %w", m.channel, m.proxy.address, err)
	}
	m.published, m.heard, m.checked = entries{}, nil, m.serial
	return nil
}
