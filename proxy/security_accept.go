package proxy

import (
	"crypto/tls"
	"errors"
	"net"

	"keyway/conf"
	"keyway/internal/eventloop"
)

const protectedModeRefusal = "-DENIED Keyway is running in protected mode: this pool has no password, so it serves only " +
	"clients on its own machine, through loopback or a Unix socket. To let others in, set the pool's password or users, " +
	"or KEYWAY_PASSWORD. If everyone who can reach it may have full access, set protected_mode: false, " +
	"or KEYWAY_PROTECTED_MODE=false, instead.\r\n"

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
