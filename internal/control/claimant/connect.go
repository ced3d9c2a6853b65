package claimant

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"keyway/internal/base/parallel"
	"keyway/internal/control/state"
	"keyway/proxy"
)

const (
	// connectTimeout bounds a dial with its greeting. The pause before the next doubles, within these bounds.
	connectTimeout   = 2 * time.Second
	firstRedialDelay = 20 * time.Millisecond
	lastRedialDelay  = time.Second
	maxHelloBytes    = 1 << 20
)

var errNotServing = errors.New("it does not serve the pool at present")

// contact is how another claimant is reached.
type contact struct {
	state.Claimant
	// attached means that it has been given to the proxy as a peer. local and absent are those of [other].
	attached, local, absent bool
	// failures counts the dials since the last connection, and problem says why the last one has failed.
	failures int
	problem  error
	dialing  bool
}

func (c *Claimant) dropContact(name string) {
	delete(c.contacts, name)
	c.membership.Peers().Remove(name)
}

// hello opens a connection, first from the side that has dialled. It is JSON after its length in four bytes.
type hello struct {
	Protocol int            `json:"protocol"`
	From     state.Claimant `json:"from"`
	// To is the claimant that was last known at the address.
	To string `json:"to,omitempty"`
	// Former are the dead claimants of the sender's data folder. A peer need not wait for etcd to say so.
	Former []string `json:"former,omitempty"`
	// Refusal is set in an answer that ends the connection, and Evicted if the other's name is the reason.
	Refusal string `json:"refusal,omitempty"`
	Evicted bool   `json:"evicted,omitempty"`
}

func (h hello) write(conn net.Conn) error {
	body, _ := json.Marshal(h) // No field can fail.
	_, err := conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

func readHello(conn net.Conn) (h hello, err error) {
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return h, err
	}
	body, err := io.ReadAll(io.LimitReader(conn, int64(min(size, maxHelloBytes))))
	if err == nil {
		err = json.Unmarshal(body, &h)
	}
	return h, err
}

func (c *Claimant) introduce(t *term, to string) hello {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	former := slices.DeleteFunc(slices.Clone(c.folder.Own), func(name string) bool { return !slices.Contains(c.dead, name) })
	return hello{Protocol: proxy.PeerProtocol, From: t.self, To: to, Former: former}
}

// dial starts an attempt for each claimant that has none under way.
func (c *Claimant) dial(claimants []state.Claimant) {
	t := c.term
	for _, each := range claimants {
		known := c.contacts[each.Name]
		if known.dialing {
			continue
		}
		var delay time.Duration
		if known.dialing = true; known.attached || known.failures > 0 { // Both may be dialling, and should not do so in step.
			delay = min(firstRedialDelay<<min(known.failures, 8), lastRedialDelay)
			delay = delay/4 + rand.N(delay)
		}
		t.running.Go(func() {
			var err error
			if parallel.Sleep(t.ctx, delay) && !c.isConnected(each.Name) {
				err = c.call(t, each)
			}
			c.change(func() {
				if known.dialing = false; err != nil && !c.isConnected(each.Name) {
					known.failures, known.problem = known.failures+1, err
				}
			})
		})
	}
}

func (c *Claimant) isConnected(name string) bool {
	peers, _ := c.membership.Peers().Peers()
	return peers[name].Connected
}

func (c *Claimant) call(t *term, callee state.Claimant) error {
	ctx, cancel := context.WithTimeout(t.ctx, connectTimeout)
	defer cancel()
	conn, err := c.pool.Dial(ctx, callee)
	if err != nil {
		return err
	}
	return c.greet(ctx, t, conn, callee.Name, false)
}

// greet is the dialling side of a greeting. It takes whoever answers for a peer, since that may be the wanted one's successor.
func (c *Claimant) greet(ctx context.Context, t *term, conn net.Conn, wanted string, local bool) error {
	var answer hello
	err := within(ctx, conn, func() (err error) {
		if err = c.introduce(t, wanted).write(conn); err == nil {
			answer, err = readHello(conn)
		}
		return err
	})
	if answer.Evicted {
		t.evict()
	}
	if err == nil && answer.Refusal != "" {
		err = errors.New(answer.Refusal)
	}
	if err = c.attach(t, answer, conn, local, err); err == nil && answer.From.Name != wanted {
		return fmt.Errorf("%s answers at its address", answer.From.Name)
	}
	return err
}

// Accept takes a connection from a proxy that has shown that it is one of the pool's.
func (c *Claimant) Accept(conn net.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	c.accept(ctx, conn, false)
}

func (c *Claimant) accept(ctx context.Context, conn net.Conn, local bool) {
	var theirs hello
	var t *term
	err := within(ctx, conn, func() (err error) {
		if theirs, err = readHello(conn); err != nil {
			return err
		}
		c.mutex.Lock()
		t, err = c.term, c.refusal(c.term, theirs)
		evicted := c.isOut(theirs.From.Name)
		c.mutex.Unlock()
		if err == nil && theirs.To != t.self.Name && c.isConnected(theirs.From.Name) {
			err = fmt.Errorf("%s answers at its address", t.self.Name)
		}
		if err != nil {
			return errors.Join(err, hello{Protocol: proxy.PeerProtocol, Refusal: err.Error(), Evicted: evicted}.write(conn))
		}
		return c.introduce(t, theirs.From.Name).write(conn)
	})
	_ = c.attach(t, theirs, conn, local, err) // The side that dials reports it.
}

func (c *Claimant) refusal(t *term, theirs hello) error {
	switch name := theirs.From.Name; {
	case t == nil || t != c.term || t.ctx.Err() != nil:
		return errNotServing
	case theirs.Protocol != proxy.PeerProtocol:
		return fmt.Errorf("one speaks version %d of the proxies' protocol, and the other %d", theirs.Protocol, proxy.PeerProtocol)
	case name == t.self.Name || name == "":
		return errors.New("its address leads back to this proxy; set its advertise")
	case c.isOut(name):
		return fmt.Errorf("%s has been taken for dead", name)
	}
	return nil
}

// attach gives a greeted connection to the proxy, or closes it if that or the greeting has failed.
func (c *Claimant) attach(t *term, theirs hello, conn net.Conn, local bool, err error) error {
	c.change(func() {
		if err == nil {
			err = c.refusal(t, theirs)
		}
		if err == nil {
			err = c.membership.Peers().Attach(theirs.From.Name, conn)
		}
		if err != nil {
			return
		}
		known := t.contacts[theirs.From.Name]
		if known == nil {
			known = &contact{Claimant: theirs.From}
			t.contacts[known.Name] = known
		}
		known.attached, known.local, known.absent, known.failures, known.problem = true, local, false, 0, nil
		for _, name := range theirs.Former {
			c.bury(name)
		}
	})
	if err != nil {
		conn.Close()
	}
	return err
}

// within ends use's waits on a connection when ctx does.
func within(ctx context.Context, conn net.Conn, use func() error) error {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if err := use(); stop() {
		return err
	}
	return context.Cause(ctx)
}
