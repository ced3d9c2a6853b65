package proxy

import (
	"cmp"
	"errors"
	"slices"

	"keyway/conf"
	"keyway/internal/redis/acl"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/pubsub"
	"keyway/proxy/internal/task"
	"keyway/router"
)

// securityPolicy is who may connect, and what each user may do.
type securityPolicy struct {
	users *acl.Users
	// onlyLocal is protected mode, while there is no password.
	onlyLocal bool
	// restrictions is nil for a pool without any.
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
func (f *frontend) applySecurity() {
	for _, c := range f.clients {
		followUsers(c)
	}
	for _, side := range f.worker.frontends {
		if side != f && !side.routesAway {
			continue
		}
		for _, c := range side.clients {
			c.actAs(c.user)
			if c.isBlocked() && checkRules(c, c.task.Cmd) != nil {
				c.task.Interrupt(task.ByUnblock)
			}
		}
	}
}

// maxGuestBytes bounds the unread replies and waiting input of a client that has not logged in.
const maxGuestBytes = 1 << 20

// followUsers gives the client its user's new rules, or ends its connection.
func followUsers(c *client) {
	user := c.front.users.Named(c.user.Name())
	switch {
	case c.front.shutsOut(c.conn.RemoteAddr):
		c.drop("the pool has no password any more, and protected mode is on")
	case c.isGuest():
		c.logOut()
	case user == nil || !user.Enabled():
		c.drop("its user has been removed or turned off")
	default:
		if c.user = user; !mayKeepListening(c) {
			c.drop("it may no longer listen to what it does")
		}
	}
}

// mayKeepListening reports whether the client could ask again for all that it is sent unasked.
func mayKeepListening(c *client) bool {
	may := func(words ...string) bool {
		cmd := call.New(words...)
		return c.user.Check(cmd.Spec, cmd.Args).Allowed() && c.front.checkRestrictions(cmd) == nil
	}
	for _, kind := range []pubsub.Kind{pubsub.Channel, pubsub.Pattern, pubsub.ShardChannel} {
		for name := range c.subscriber.Heard(kind) {
			if !c.user.MayListen([]byte(name), kind == pubsub.Pattern) {
				return false
			}
		}
	}
	return (c.monitor == nil || may("MONITOR")) && (c.tracker == nil || may("CLIENT", "TRACKING", "ON"))
}

// checkAccess returns the error for a command that the client's modes keep out.
func checkAccess(c *client, cmd *call.Call) error {
	if c.isGuest() && !cmd.Spec.Flags.Has(command.NoAuth) {
		return command.ErrNoAuth
	}
	if c.modes&modeRestricted != 0 {
		if denial := checkRules(c, cmd); denial != nil {
			c.front.countDenial(denial)
			return denial
		}
	}
	if c.modes&modeSubscribed != 0 && c.state.Protocol == resp.RESP2 && !call.Has(cmd.Spec, call.AllowedWhileSubscribed) {
		return resp.ServerError("ERR Can't execute '" + cmd.Spec.Name + "': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context")
	}
	return nil
}

func (f *frontend) countDenial(denial error) {
	counts := &f.pool.Stats
	if counts.Denied++; errors.Is(denial, acl.ErrKeyDenied) {
		counts.DeniedKeys++
	} else if errors.Is(denial, acl.ErrChannelDenied) {
		counts.DeniedChannels++
	}
}

// checkRules judges a command by the user's rules and the pool's restrictions. At EXEC it judges the queue again,
// since those may have changed. As in Redis, a command that the user may not run fails alone. A restriction refuses the whole.
func checkRules(c *client, cmd *call.Call) error {
	if v := c.user.Check(cmd.Spec, cmd.Args); !v.Allowed() && (c.transaction == nil || !v.Late()) {
		return resp.ServerError(c.user.Refusal(v, cmd.Spec, cmd.Args))
	}
	refusal := cmp.Or(c.front.checkRestrictions(cmd), checkRoutedDatabase(c, cmd))
	for place, queued := range cmd.Queued {
		if refusal != nil || c.transaction.Denied(place) {
			continue
		}
		refusal = c.front.checkRestrictions(queued)
		if v := c.user.Check(queued.Spec, queued.Args); !v.Allowed() {
			c.transaction.Deny(place, resp.ServerError(c.user.RefusalAtExec(v, queued.Spec, queued.Args)))
		}
	}
	return refusal
}

// actAs puts the client under a user's rules and the restrictions, at no cost if there are none.
func (c *client) actAs(user *acl.User) {
	c.user = user
	if c.modes &^= modeRestricted; !user.Unrestricted() || c.front.meetsRestrictions() {
		c.modes |= modeRestricted
	}
}

// logOut makes the client what a new connection is.
func (c *client) logOut() {
	c.logIn(c.front.users.Named(acl.DefaultName))
	if c.front.users.Initial() == nil {
		c.modes, c.parser.Guest = c.modes|modeGuest, true
	}
}

func (c *client) logIn(user *acl.User) {
	c.actAs(user)
	c.modes, c.parser.Guest = c.modes&^modeGuest, false
}

func authenticate(c *client, name, password []byte) bool {
	user := c.front.users.Authenticate(name, password)
	if user == nil {
		c.pool.Stats.AuthFailures++
		return false
	}
	c.logIn(user)
	return true
}
