package eventloop

import "keyway/internal/base/budget"

// MinSharedBytes is the size from which a reference to a message is cheaper than a copy.
const MinSharedBytes = 512

// Shared is a message that is stored once for any number of a loop's connections.
type Shared struct {
	bytes []byte
	// account pays for the bytes while there are references.
	account    *budget.Account
	references int
}

// NewShared takes a message over.
func NewShared(message []byte, common *budget.Account) *Shared {
	return &Shared{bytes: message, account: common}
}

// Bytes returns the message, which must not be changed.
func (s *Shared) Bytes() []byte { return s.bytes }

func (s *Shared) release() {
	if s.references--; s.references == 0 {
		s.account.Add(-cap(s.bytes))
	}
}

// WriteShared is Write without a copy.
func (c *Conn) WriteShared(message *Shared) {
	if c.isClosed {
		return
	}
	c.output.appendShared(&c.loop.buffers, message)
	message.references++
	first := message.references == 1
	if first {
		message.account.AddLater(cap(message.bytes))
	}
	if c.recount(); first { // Only now does the budget know whom the bytes are kept for.
		message.account.Add(0)
	}
}

// charge is the part of an account that a connection's buffers make up.
type charge struct {
	account     *budget.Account // or nil
	own, shared int
}

// Charge counts the connection's buffers in an account, as far as they are large or
// outlast a round. Evicting the account must close the connection.
func (c *Conn) Charge(account *budget.Account) { c.charge.account = account }

func (c *Conn) recount() { c.recountWith(cap(c.input.bytes), 0) }

// recountWith counts buffers that are yet to be made, and reports whether the connection is still open.
func (c *Conn) recountWith(inputBytes, moreOutputBytes int) (open bool) {
	if account := c.charge.account; account != nil {
		if change := c.output.sharedBytes - c.charge.shared; change != 0 {
			c.charge.shared = c.output.sharedBytes
			account.AddShared(change)
		}
		account.Resize(&c.charge.own, inputBytes+moreOutputBytes+c.output.footprint())
	}
	return !c.isClosed
}

// noteProgress follows a read or a write, and tells the account whether the next is up to the peer.
func (c *Conn) noteProgress() {
	if account := c.charge.account; account != nil {
		account.AwaitPeer(c.blocked || !c.paused && c.Unconsumed() > readBytes)
	}
}
