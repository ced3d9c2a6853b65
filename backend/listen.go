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
	"keyway/internal/redis/resp"
)

const (
	// handshakeWarningInterval keeps a client that cannot connect from flooding the log.
	handshakeWarningInterval = time.Second

	protectedModeRefusal = "-DENIED The store is running in protected mode: it has no password, so it serves only " +
		"clients on its own machine, through loopback or its Unix socket. To let others in, set a password with " +
		"requirepass. If everyone who can reach it may have full access, set protected-mode to no instead. " +
		"Either works as a flag, in the settings file, or with CONFIG SET from that machine.\r\n"
)

func (s *Server) listen() error {
	options := eventloop.ListenOptions{
		Backlog:   int(s.settings.Backlog),
		KeepAlive: time.Duration(s.settings.KeepAliveSeconds) * time.Second,
		Mode:      fs.FileMode(s.settings.UnixSocketPerm),
	}
	secure := options
	secure.TLS = s.listenerTLS.ForListener()
	if err := s.listenOnPort(s.settings.Port, options); err != nil {
		return err
	}
	if err := s.listenOnPort(s.settings.TLS.Port, secure); err != nil {
		return err
	}
	if s.settings.UnixSocket != "" {
		listener, err := eventloop.Listen("unix", s.settings.UnixSocket, options)
		if err != nil {
			return err
		}
		s.listeners = append(s.listeners, listener)
	}
	if len(s.listeners) == 0 {
		return errors.New("nowhere to listen: set bind with port or tls-port, or unixsocket")
	}
	var err error
	if s.settings.MetricsAddress != "" {
		s.metricsListener, err = net.Listen("tcp", s.settings.MetricsAddress)
	}
	return err
}

func (s *Server) listenOnPort(port int64, options eventloop.ListenOptions) error {
	if port == 0 {
		return nil
	}
	for host := range strings.FieldsSeq(s.settings.Bind) {
		if err := s.listenTCP(host, port, options); err != nil {
			return err
		}
	}
	return nil
}

// listenTCP takes a host as the bind setting spells it.
func (s *Server) listenTCP(host string, port int64, options eventloop.ListenOptions) error {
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
	listener, err := eventloop.Listen(network, net.JoinHostPort(host, strconv.FormatInt(port, 10)), options)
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
	for _, listener := range s.listeners {
		if err := s.loop.Accept(listener, s.accept, s.acceptFailed); err != nil {
			return err
		}
		s.logger.Info("ready to accept connections", "address", listener.Addr().String(), "io_driver", s.loop.Driver().String())
		switch address := listener.Addr(); {
		case isLocal(address) || s.settings.Password != "":
		case s.settings.IsProtected:
			s.logger.Warn("protected mode refuses clients on other machines; set requirepass", "address", address.String())
		default:
			s.logger.Warn("any client that can connect to this address has full access; set requirepass", "address", address.String())
		}
	}
	return nil
}

func (s *Server) acceptFailed(err error) {
	if _, isHandshake := errors.AsType[*eventloop.HandshakeError](err); isHandshake {
		if s.loop.Elapsed() < s.nextHandshakeWarning {
			return
		}
		s.nextHandshakeWarning = s.loop.Elapsed() + handshakeWarningInterval
	}
	s.logger.Warn("cannot accept a connection", "error", err)
}

func isLocal(address net.Addr) bool {
	switch address := address.(type) {
	case *net.TCPAddr:
		return address.IP.IsLoopback()
	case *net.UnixAddr:
		return true
	}
	return false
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
	if refusal := s.refusalFor(socket); refusal != "" {
		s.stats.rejectedConnections++
		socket.Refuse(refusal)
		return
	}
	s.clock.Sync()
	c := s.newClient()
	c.authenticated, c.neverAuthenticated = s.settings.Password == "", s.settings.Password != ""
	var err error
	if c.conn, err = s.loop.Adopt(socket, c); err != nil {
		s.logger.Warn("cannot serve a connection", "error", err)
		return
	}
	c.conn.Charge(c.usage.account)
	c.parser.MaxArguments = resp.ArgumentLimit(0) // No fewer than a proxy in front allows.
	s.register(c)
	s.stats.connections++
}

// refusalFor returns the reply to a connection that is not to be served, or nothing.
func (s *Server) refusalFor(socket eventloop.Socket) string {
	switch {
	case int64(len(s.clients)) >= s.settings.MaxClients:
		return "-ERR max number of clients reached\r\n"
	case s.settings.IsProtected && s.settings.Password == "" && !isLocal(socket.RemoteAddr()):
		return protectedModeRefusal
	}
	return ""
}

func (s *Server) register(c *client) {
	s.lastClientID++
	c.id, c.connectedAt, c.activeAt = s.lastClientID, s.clock.Elapsed, s.clock.Elapsed
	s.clients[c.id] = c
}
