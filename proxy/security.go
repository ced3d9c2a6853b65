package proxy

import (
	"crypto/tls"

	"keyway/conf"
	"keyway/internal/eventloop"
)

// securityPolicy is who may connect, and what each user may do.
type securityPolicy struct{}

func newSecurityPolicy(conf.Pool, *policy) (securityPolicy, error) { return securityPolicy{}, nil }

// applySecurity brings the loop's clients under a new policy.
func (p *pool) applySecurity() {}

// listenerTLS is nil for a pool of plain connections.
func (p *poolShared) listenerTLS() *tls.Config { return nil }

// turnsAway reports whether a new connection has been refused.
func (p *pool) turnsAway(eventloop.Socket) bool { return false }

func (p *pool) acceptFailed(err error) {
	if p.acceptLog.allow(p.worker.loop) {
		p.logger.Error("cannot accept clients; if descriptors ran out, raise the limit (ulimit -n)", "error", err)
	}
}

// denial returns the error for a command that a client in modeRestricted may not give, or nothing.
func (c *client) denial(call) string { return "" }

// userName is whom the client has authenticated as.
func (c *client) userName() string { return "default" }

// become authenticates a client that another process has handed over.
func (c *client) become(user string) bool {
	c.parser.Guest = false
	return user == "default"
}
