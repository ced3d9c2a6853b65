package proxy

import (
	"time"

	"keyway/conf"
	"keyway/internal/eventloop"
)

// clientKeepAlive is Redis's default for tcp-keepalive.
const clientKeepAlive = 300 * time.Second

func (s *Server) listen(shared *poolShared, config conf.Pool) (*eventloop.Listener, error) {
	options := eventloop.ListenOptions{Backlog: config.Backlog, Mode: config.Listen.Mode, TLS: shared.listenerTLS(config)}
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
func (p *pool) listenOn(listener *eventloop.Listener) error {
	if previous := p.listener.Swap(listener); previous != listener {
		previous.Close()
	}
	return p.worker.loop.Accept(listener, p.accept, p.acceptFailed)
}

func (p *pool) accept(socket eventloop.Socket) { p.place(socket, nil) }

// place hands a connection to the next loop in turn, where arrived sees the client of one that has been handed over.
func (p *pool) place(socket eventloop.Socket, arrived func(*client)) {
	if p.turnsAway(socket) || !p.countIn(socket, arrived != nil) {
		return
	}
	p.stats.Accepted++
	server := p.worker.server
	target := p.sides[server.nextWorker]
	server.nextWorker = (server.nextWorker + 1) % len(server.workers)
	admit := func() {
		if c := target.admit(socket, arrived != nil); c != nil && arrived != nil {
			arrived(c)
		}
	}
	if target == p {
		admit()
	} else if !target.worker.loop.Post(admit) {
		socket.Close()
	}
}
