package proxy

import (
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"keyway/conf"
	"keyway/internal/base/descriptors"
	"keyway/internal/eventloop"
)

// clientKeepAlive is Redis's default for tcp-keepalive.
const clientKeepAlive = 300 * time.Second

func (s *Server) listen(shared *frontendShared, config conf.Pool) (*eventloop.Listener, error) {
	options := eventloop.ListenOptions{Backlog: config.Backlog, Mode: config.Listen.Mode, TLS: shared.listenerTLS(config), HandshakeUse: descriptors.Lasting}
	if config.TCPKeepAlive {
		options.KeepAlive = clientKeepAlive
	}
	var listener *eventloop.Listener
	var err error
	if file := s.inherited[config.Listen.Addr]; file != nil {
		listener, err = eventloop.Inherit(file, options)
	} else {
		listener, err = eventloop.Listen(string(config.Listen.Network), config.Listen.Addr, options)
	}
	if err != nil {
		return nil, &ListenError{Pool: config.Name, Err: err}
	}
	return listener, nil
}

// listenOn is for the first loop, which alone accepts.
func (f *frontend) listenOn(listener *eventloop.Listener) error {
	if previous := f.listener.Swap(listener); previous != listener {
		previous.Close()
	}
	return f.worker.loop.Accept(listener, func(socket eventloop.Socket) { f.place(socket, nil) }, f.acceptFailed)
}

// place hands a connection to the next loop in turn, where arrived sees the client of one that has been handed over.
func (f *frontend) place(socket eventloop.Socket, arrived func(*client)) {
	if f.turnsAway(socket) {
		return
	}
	// One that a former process has established is only counted.
	if count := f.clientCount.Add(1); f.config.MaxClients > 0 && count > int64(f.config.MaxClients) && arrived == nil {
		f.turnDown(socket, errorMaxClients)
		return
	} else if arrived == nil && !descriptors.Lasting.Allows(socket.FD()) {
		f.turnDown(socket, errorMaxClients)
		f.acceptFailed(descriptors.ErrScarce)
		return
	}
	f.pool.Stats.Accepted++
	server := f.worker.server
	target := f.sides[server.nextWorker]
	server.nextWorker = (server.nextWorker + 1) % len(server.workers)
	adopt := func() {
		if c := target.adopt(socket, arrived != nil); c != nil && arrived != nil {
			arrived(c)
		}
	}
	if target == f {
		adopt()
	} else if !target.worker.loop.Post(adopt) {
		socket.Close()
	}
}

// adopt returns nil if the loop cannot take the connection, or its address has too many.
func (f *frontend) adopt(socket eventloop.Socket, established bool) *client {
	var peer netip.Addr
	if tcp, isTCP := socket.RemoteAddr().(*net.TCPAddr); isTCP {
		peer = tcp.AddrPort().Addr().Unmap()
	}
	if count, most := f.addresses.add(peer, 1), f.config.Traffic.MaxClientsPerAddress; most > 0 && count > most && peer.IsValid() && !established {
		f.addresses.add(peer, -1)
		f.turnDown(socket, errorMaxClientsPerAddress)
		return nil
	}
	c := newClient(f, f.worker.server.lastClientID.Add(1))
	c.logOut()
	conn, err := f.worker.loop.Adopt(socket, c)
	if err != nil {
		f.countOut(peer)
		f.acceptFailed(err)
		return nil
	}
	conn.OutlivePeer() // One Redis would have run all that it had read.
	conn.Charge(c.Memory())
	c.conn, c.peer, f.clients[c.id] = conn, peer, c
	return c
}

// countOut undoes the counts of place and adopt.
func (f *frontend) countOut(peer netip.Addr) {
	f.addresses.add(peer, -1)
	f.clientCount.Add(-1)
}

const protectedModeRefusal = "-DENIED Keyway is running in protected mode: this pool has no password, so it serves only " +
	"clients on its own machine, through loopback or a Unix socket. To let others in, set the pool's password or users, " +
	"or KEYWAY_PASSWORD. If everyone who can reach it may have full access, set protected_mode: false, " +
	"or KEYWAY_PROTECTED_MODE=false, instead.\r\n"

// listenerTLS is nil for a pool of plain connections. Each handshake takes the newest certificates.
func (f *frontendShared) listenerTLS(config conf.Pool) *tls.Config {
	if config.Security.TLS == nil {
		return nil
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		if secure := f.Settings().Security.TLS; secure != nil {
			return secure.Config, nil
		}
		return nil, errors.New("a reload is closing this address")
	}}
}

// shutsOut reports whether protected mode refuses a peer, whose address costs a system call.
func (f *frontend) shutsOut(peer func() net.Addr) bool {
	if !f.onlyLocal {
		return false
	}
	address := peer()
	if address == nil { // It has gone, but what it sent before would still run.
		address = f.listener.Load().Addr()
	}
	tcp, isTCP := address.(*net.TCPAddr)
	return isTCP && !tcp.IP.IsLoopback()
}

// turnsAway reports whether a new connection has been refused.
func (f *frontend) turnsAway(socket eventloop.Socket) bool {
	if !f.shutsOut(socket.RemoteAddr) {
		return false
	}
	if f.acceptLog.Allow(f.worker.loop) {
		f.Logger.Warn("protected mode has refused a client on another machine; set a password", "client", socket.RemoteAddr())
	}
	socket.Refuse(protectedModeRefusal)
	return true
}

func (f *frontend) acceptFailed(err error) {
	if !f.acceptLog.Allow(f.worker.loop) {
		return
	}
	if _, isHandshake := errors.AsType[*eventloop.HandshakeError](err); isHandshake {
		f.Logger.Warn("refused a client", "error", err)
	} else {
		f.Logger.Error("cannot accept clients; if descriptors ran out, raise the limit (ulimit -n)", "error", err)
	}
}

// The refusals of a connection begin with Redis's text, which clients match.
const (
	errorMaxClients           = "ERR max number of clients reached"
	errorMaxClientsPerAddress = errorMaxClients + " for this address"
)

func (f *frontend) turnDown(socket eventloop.Socket, text string) {
	f.clientCount.Add(-1)
	f.pool.Stats.Rejected++
	socket.Refuse("-" + text + "\r\n")
}

// addressCounts counts connections even without a limit, since a reload may set one.
type addressCounts struct {
	mutex  sync.Mutex
	counts map[netip.Addr]int
}

func (a *addressCounts) add(address netip.Addr, change int) (count int) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.counts == nil {
		a.counts = map[netip.Addr]int{}
	}
	count = a.counts[address] + change
	if a.counts[address] = count; count == 0 {
		delete(a.counts, address)
	}
	return count
}
