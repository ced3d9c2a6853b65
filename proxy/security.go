package proxy

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"

	"keyway/conf"
	"keyway/internal/acl"
	"keyway/internal/command"
	"keyway/internal/eventloop"
	"keyway/router"
)

// maxGuestBytes bounds the unread replies and waiting input of a client that has not logged in.
const maxGuestBytes = 1 << 20

const protectedModeRefusal = "-DENIED Keyway is running in protected mode: this pool has no password, so it serves only " +
	"clients on its own machine, through loopback or a Unix socket. To let others in, set the pool's password or users, " +
	"or KEYWAY_PASSWORD. If everyone who can reach it may have full access, set protected_mode: false, " +
	"or KEYWAY_PROTECTED_MODE=false, instead.\r\n"

// securityPolicy is who may connect, and what each user may do.
type securityPolicy struct {
	users *acl.Users
	// onlyLocal is protected mode, while there is no password.
	onlyLocal bool
	// restrictions is nil for a pool without guards.
	restrictions *restrictions
	// routesAway says that some keys belong to other pools. No move changes that.
	routesAway bool
}

func newSecurityPolicy(config conf.Pool, previous *policy) (s securityPolicy, err error) {
	if previous != nil && config.Listen == previous.config.Listen && (config.Security.TLS == nil) != (previous.config.Security.TLS == nil) {
		return s, errors.New("turning tls on or off takes another listen address, `keyway upgrade` or a restart")
	}
	if s.users, err = usersOf(config); err != nil {
		return s, err
	}
	s.onlyLocal = config.IsProtected() && s.users.Initial() != nil
	s.routesAway = slices.ContainsFunc(config.Routing.Routes, func(route router.Route) bool { return route.Pool != "" })
	s.restrictions, err = newRestrictions(config)
	return s, err
}

// usersOf adds the default user that the pool's password stands for. With neither a
// password nor users, that is everyone.
func usersOf(config conf.Pool) (*acl.Users, error) {
	listed := config.Security.Users
	if config.Password != "" || len(listed) == 0 {
		almighty := conf.User{Name: acl.DefaultName, Rules: []string{"nopass", "~*", "&*", "+@all"}, Password: config.Password}
		listed = append(slices.Clone(listed), almighty)
	}
	users := make([]*acl.User, len(listed))
	for i, user := range listed {
		var err error
		if users[i], err = acl.NewUser(user.Name, user.AllRules()...); err != nil {
			return nil, err
		}
	}
	return acl.NewUsers(users...)
}

// applySecurity brings the loop's clients under a new policy.
func (p *pool) applySecurity() {
	for _, c := range p.clients {
		c.followUsers()
	}
	for _, side := range p.worker.pools {
		if side != p && !side.routesAway {
			continue
		}
		for _, c := range side.clients {
			c.actAs(c.user)
			if c.isBlocked() && c.denial(c.task.cmd) != "" {
				c.interrupt(interruptedByUnblock)
			}
		}
	}
}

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

// listenerTLS is nil for a pool of plain connections. Each handshake takes the newest certificates.
func (p *poolShared) listenerTLS(config conf.Pool) *tls.Config {
	if config.Security.TLS == nil {
		return nil
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		if secure := p.settings().Security.TLS; secure != nil {
			return secure.Config, nil
		}
		return nil, errors.New("a reload is closing this address")
	}}
}

// shutsOut reports whether protected mode refuses a peer, whose address costs a system call.
func (p *pool) shutsOut(peer func() net.Addr) bool {
	if !p.onlyLocal {
		return false
	}
	address := peer()
	if address == nil { // It has gone, but what it sent before would still run.
		address = p.listener.Load().Addr()
	}
	tcp, isTCP := address.(*net.TCPAddr)
	return isTCP && !tcp.IP.IsLoopback()
}

// turnsAway reports whether a new connection has been refused.
func (p *pool) turnsAway(socket eventloop.Socket) bool {
	if !p.shutsOut(socket.RemoteAddr) {
		return false
	}
	if p.acceptLog.allow(p.worker.loop) {
		p.logger.Warn("protected mode has refused a client on another machine; set a password", "client", socket.RemoteAddr())
	}
	socket.Refuse(protectedModeRefusal)
	return true
}

func (p *pool) acceptFailed(err error) {
	if !p.acceptLog.allow(p.worker.loop) {
		return
	}
	if _, isHandshake := errors.AsType[*eventloop.HandshakeError](err); isHandshake {
		p.logger.Warn("refused a client", "error", err)
	} else {
		p.logger.Error("cannot accept clients; if descriptors ran out, raise the limit (ulimit -n)", "error", err)
	}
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
