package proxy

import (
	"keyway/internal/acl"
	"keyway/internal/command"
)

// maxGuestBytes bounds the unread replies and waiting input of a client that has not logged in.
const maxGuestBytes = 1 << 20

// followUsers gives the client its user's new rules, or ends its connection.
func (c *client) followUsers() {
	user := c.pool.users.Named(c.user.Name())
	switch {
	case c.pool.shutsOut(c.conn.RemoteAddr):
		c.drop("the pool has no password any more, and protected mode is on")
	case c.parser.Guest:
		c.logOut()
	case user == nil || !user.Enabled():
		c.drop("its user has been removed or turned off")
	default:
		if c.user = user; !c.mayKeepListening() {
			c.drop("it may no longer listen to what it does")
		}
	}
}

// mayKeepListening reports whether the client could ask again for all that it is sent unasked.
func (c *client) mayKeepListening() bool {
	may := func(words ...string) bool {
		cmd := callOf(words)
		cmd.spec, _ = command.Resolve(cmd.args)
		return c.user.Check(cmd.spec, cmd.args).Allowed() && c.guardRefusal(cmd) == ""
	}
	if c.subscriber != nil {
		for kind, names := range *c.subscriber {
			for name := range names {
				if !c.user.MayListen([]byte(name), topicKind(kind) == kindPattern) {
					return false
				}
			}
		}
	}
	return (!c.monitoring || may("MONITOR")) && (c.tracker == nil || may("CLIENT", "TRACKING", "ON"))
}

// denial returns the error for a command that a client in modeRestricted may not give, or nothing.
func (c *client) denial(cmd call) string {
	queueing := c.modes&modeQueueing != 0
	if v := c.user.Check(cmd.spec, cmd.args); !v.Allowed() && (!queueing || !v.Late()) {
		return c.user.Refusal(v, cmd.spec, cmd.args)
	}
	if refusal := c.guardRefusal(cmd); refusal != "" || !queueing || cmd.spec.Name != "exec" {
		return refusal
	}
	return c.reviewTransaction()
}

// userName is whom the client has authenticated as.
func (c *client) userName() string { return c.user.Name() }

// actAs puts the client under a user's rules and the guards, at no cost if there are none.
func (c *client) actAs(user *acl.User) {
	c.user = user
	if c.modes &^= modeRestricted; !user.Unrestricted() || c.pool.meetsRestrictions() {
		c.modes |= modeRestricted
	}
}

// logOut makes the client what a new connection is.
func (c *client) logOut() {
	c.actAs(c.pool.users.Named(acl.DefaultName))
	c.parser.Guest = c.pool.users.Initial() == nil
}

func (c *client) logIn(user *acl.User) {
	c.actAs(user)
	c.parser.Guest = false
}

func (c *client) authenticate(name, password []byte) bool {
	user := c.pool.users.Authenticate(name, password)
	if user == nil {
		c.pool.stats.AuthFailures++
		return false
	}
	c.logIn(user)
	return true
}

// become authenticates a client that another process has handed over.
func (c *client) become(name string) bool {
	user := c.pool.users.Named(name)
	if user == nil || !user.Enabled() || c.pool.shutsOut(c.conn.RemoteAddr) {
		return false
	}
	c.logIn(user)
	return true
}
