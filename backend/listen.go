package backend

import (
	"errors"
	"io/fs"
	"net"
	"strconv"
	"strings"
	"syscall"
	"time"

	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

func (s *Server) listen() error {
	options := eventloop.ListenOptions{
		Backlog:   int(s.settings.Backlog),
		KeepAlive: time.Duration(s.settings.KeepAliveSeconds) * time.Second,
		Mode:      fs.FileMode(s.settings.UnixSocketPerm),
	}
	if s.settings.Port != 0 {
		for host := range strings.FieldsSeq(s.settings.Bind) {
			if err := s.listenTCP(host, options); err != nil {
				return err
			}
		}
	}
	if s.settings.UnixSocket != "" {
		listener, err := eventloop.Listen("unix", s.settings.UnixSocket, options)
		if err != nil {
			return err
		}
		s.listeners = append(s.listeners, listener)
	}
	if len(s.listeners) == 0 {
		return errors.New("nowhere to listen: set port and bind, or unixsocket")
	}
	var err error
	if s.settings.MetricsAddress != "" {
		s.metricsListener, err = net.Listen("tcp", s.settings.MetricsAddress)
	}
	return err
}

// listenTCP takes a host as the bind setting spells it.
func (s *Server) listenTCP(host string, options eventloop.ListenOptions) error {
	host, optional := strings.CutPrefix(host, "-")
	switch host {
	case "*":
		host = "0.0.0.0"
	case "::*":
		host = "::"
	}
	network := "tcp4"
	if strings.Contains(host, ":") {
		network = "tcp6"
	}
	listener, err := eventloop.Listen(network, net.JoinHostPort(host, strconv.FormatInt(s.settings.Port, 10)), options)
	switch {
	case err == nil:
		s.listeners = append(s.listeners, listener)
	case optional && !errors.Is(err, syscall.EADDRINUSE):
		s.logger.Warn("skipping an optional address", "error", err)
	default:
		return err
	}
	return nil
}

func (s *Server) startAccepting() error {
	failed := func(err error) { s.logger.Warn("cannot accept a connection", "error", err) }
	for _, listener := range s.listeners {
		if err := s.loop.Accept(listener, s.accept, failed); err != nil {
			return err
		}
		s.logger.Info("ready to accept connections", "address", listener.Addr().String())
		if tcp, ok := listener.Addr().(*net.TCPAddr); ok && !tcp.IP.IsLoopback() && s.settings.Password == "" {
			s.logger.Warn("anyone who can reach this address has full access; set requirepass", "address", tcp.String())
		}
	}
	return nil
}

func (s *Server) closeListeners() {
	for _, listener := range s.listeners {
		listener.Close()
	}
	if s.metricsListener != nil {
		s.metricsListener.Close()
	}
}

func (s *Server) accept(socket eventloop.Socket) {
	if int64(len(s.clients)) >= s.settings.MaxClients {
		s.stats.rejectedConnections++
		socket.Refuse("-ERR max number of clients reached\r\n")
		return
	}
	s.syncClock()
	c := &client{server: s, db: s.keyspace.DB(0), authenticated: s.settings.Password == ""}
	c.reply.Protocol = resp.RESP2
	var err error
	if c.conn, err = s.loop.Adopt(socket, c); err != nil {
		s.logger.Warn("cannot serve a connection", "error", err)
		return
	}
	s.register(c)
	s.stats.connections++
}

func (s *Server) register(c *client) {
	s.lastClientID++
	c.id, c.connectedAt, c.activeAt = s.lastClientID, s.clock.elapsed, s.clock.elapsed
	s.clients[c.id] = c
}
