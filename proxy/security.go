package proxy

import (
	"errors"
	"slices"

	"keyway/conf"
	"keyway/internal/acl"
	"keyway/router"
)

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
