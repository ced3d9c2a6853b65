package backend

import (
	"net"
	"slices"
	"time"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/replicate"
	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
)

// maxKeptArguments bounds the argument storage that outlives a request.
const maxKeptArguments = 1024

// client is a connection and its session.
type client struct {
	commands.Context
	server *Server
	conn   *eventloop.Conn // nil for a client that runs a script's commands
	// caller is, for a client that runs a script's commands, who sent the script.
	caller *client
	id     int64
	parser resp.RequestParser
	usage  clientUsage

	// Reply holds the connection's output between beginReply and endReply. Push
	// messages wait in deferredPushes meanwhile, so that they split no reply.
	replying       bool
	deferredPushes []byte
	replyMode      replyMode

	authenticated      bool
	neverAuthenticated bool
	closing            bool // close once the current reply is out
	monitoring         bool
	noEvict            bool
	noTouch            bool
	name               string
	libraryName        string
	libraryVersion     string

	connectedAt, activeAt time.Duration
	overSoftLimitAt       time.Duration // or 0

	wait          *wait
	transaction   transaction
	subscriptions subscriptions
	tracking      *trackingOptions
	replica       *replicate.Replica // once it has spoken as one
	// How far the append-only file and the replication stream came with its latest write.
	loggedUpTo, replicatedUpTo int64
}

func (s *Server) newClient() *client {
	c := &client{server: s, authenticated: true}
	c.Context = commands.Context{DB: s.keyspace.DB(0), Keyspace: s.keyspace, Settings: &s.settings, Effects: &s.effects, Client: c}
	c.Reply.Protocol, c.usage.account = resp.RESP2, s.openAccount(c)
	return c
}

type clientSet map[*client]struct{}

func without(clients []*client, c *client) []*client {
	return slices.DeleteFunc(clients, func(other *client) bool { return other == c })
}

// OnInput implements [eventloop.Handler].
func (c *client) OnInput(input []byte) (consumed int) {
	s := c.server
	s.clock.Sync()
	if s.settings.Paces {
		s.loop.NotePeriod(s.clock.Elapsed - c.activeAt)
	}
	c.activeAt = s.clock.Elapsed
	usedArguments, wasThrottled := 0, c.usage.throttled
	c.usage.throttled = false
	for consumed < len(input) && c.wait == nil && !c.conn.Closed() && !s.isStopping && !c.throttle() {
		c.parser.Guest = c.needsPassword()
		args, size, err := c.parser.Parse(input[consumed:], s.args)
		if err != nil {
			c.conn.Write(resp.AppendError(nil, "ERR "+err.Error()))
			s.stats.errors.Count([]byte("ERR "))
			c.conn.CloseAfterFlush()
			break
		}
		if size == 0 {
			c.conn.Expect(c.parser.Awaited())
			c.limitQuery(len(input) - consumed)
			break
		}
		if cap(args) <= maxKeptArguments {
			s.args, usedArguments = args, max(usedArguments, len(args))
		}
		if len(args) > 0 && c.process(args) == postponed {
			break
		}
		if consumed += size; c.wait != nil {
			c.usage.waitBytes = size
		}
	}
	if c.countSession(); wasThrottled && c.conn.InputEnded() {
		c.OnEOF()
	}
	clear(s.args[:usedArguments]) // They point into a buffer that may be huge.
	s.stats.inputBytes += int64(consumed)
	return consumed
}

func (c *client) needsPassword() bool { return !c.authenticated && c.Settings.Password != "" }

// limitQuery closes a client that has sent too much that is not yet executed.
func (c *client) limitQuery(unparsedBytes int) {
	if int64(unparsedBytes+c.transaction.queuedBytes) > c.Settings.MaxQueryBytes {
		c.server.stats.queryLimitCloses++
		c.drop("client-query-buffer-limit")
	}
}

// OnDrain implements [eventloop.Handler].
func (c *client) OnDrain() {
	if c.overSoftLimitAt = 0; c.usage.throttled {
		c.conn.Resume()
	}
	if c.replica.IsAttached() {
		c.replica.OnDrain()
	}
}

// OnEOF implements [eventloop.Handler].
func (c *client) OnEOF() {
	if c.usage.throttled { // Its commands have yet to run.
		return
	}
	c.stopWaiting()
	c.conn.CloseAfterFlush()
}

// OnClose implements [eventloop.Handler].
func (c *client) OnClose(error) {
	c.stopWaiting()
	c.reset()
	if c.replica.IsAttached() {
		c.replica.OnClose()
	}
	delete(c.server.pause.postponed, c)
	delete(c.server.clients, c.id)
	c.usage.account.Close()
	c.server.stats.closedOutputBytes += c.conn.Sent()
}

// reset returns the session to that of a new connection.
func (c *client) reset() {
	c.endTransaction()
	c.unsubscribeFromAll()
	c.stopTracking()
	c.stopMonitoring()
	c.DB, c.Reply.Protocol, c.replyMode = c.Keyspace.DB(0), resp.RESP2, replyOn
	c.authenticated = c.Settings.Password == ""
	c.name, c.noEvict, c.noTouch = "", false, false
	c.exemptIfDue()
}

// drop closes the connection for breaking a limit.
func (c *client) drop(setting string) {
	c.server.logger.Warn("closing a client that is over a limit", "setting", setting, "id", c.id, "address", c.address())
	c.conn.Close()
}

// origin returns the client whose request this one is serving.
func (c *client) origin() *client {
	if c.caller != nil {
		return c.caller
	}
	return c
}

// address is the peer's, as CLIENT LIST spells it.
func (c *client) address() string {
	if c.conn == nil {
		return c.formatAddress(nil)
	}
	return c.formatAddress(c.conn.RemoteAddr())
}

func (c *client) localAddress() string { return c.formatAddress(c.conn.LocalAddr()) }

func (c *client) formatAddress(address net.Addr) string {
	switch address.(type) {
	case nil:
		return "?:0"
	case *net.UnixAddr:
		return c.Settings.UnixSocket + ":0"
	}
	return address.String()
}

func (c *client) isOnUnixSocket() bool {
	_, isUnix := c.conn.LocalAddr().(*net.UnixAddr)
	return isUnix
}
