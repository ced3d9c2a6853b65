package backend

import (
	"net"
	"time"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/reply"
	"keyway/backend/internal/settings"
	"keyway/internal/command"
	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

const (
	// maxKeptArguments bounds the argument storage that outlives a request.
	maxKeptArguments = 1024
	// maxStrangerOutputBytes bounds the unread replies of a client that lacks the password.
	maxStrangerOutputBytes = 1 << 20
)

// client is a connection and its session.
type client struct {
	server *Server
	conn   *eventloop.Conn // nil for a client that runs a script's commands
	// caller is, for a client that runs a script's commands, who sent the script.
	caller *client
	id     int64
	parser resp.RequestParser

	db *keyspace.DB
	// reply holds the connection's output between beginReply and endReply. Push
	// messages wait in deferredPushes meanwhile, so that they split no reply.
	reply          reply.Writer
	replying       bool
	deferredPushes []byte
	replyMode      replyMode
	spec           *command.Spec // the running command, or the last one

	authenticated  bool
	isStranger     bool // it has never been authenticated
	isReplaying    bool // see Server.newReplayer
	closing        bool // close once the current reply is out
	monitoring     bool
	noEvict        bool
	noTouch        bool
	name           string
	libraryName    string
	libraryVersion string

	connectedAt, activeAt time.Duration
	overSoftLimitAt       time.Duration // or 0

	wait          *wait
	transaction   transaction
	subscriptions subscriptions
	tracking      *trackingOptions
	replica       *replica // once it has spoken as one
	// How far the append-only file and the replication stream came with its latest write.
	loggedUpTo, replicatedUpTo int64
}

// replyMode is what CLIENT REPLY has asked for.
type replyMode uint8

const (
	replyOn replyMode = iota
	replyOff
	replySkipNext
	replySkipThis
)

// OnInput implements [eventloop.Handler].
func (c *client) OnInput(input []byte) (consumed int) {
	s := c.server
	s.syncClock()
	if s.settings.Paces {
		s.loop.NotePeriod(s.clock.elapsed - c.activeAt)
	}
	c.activeAt = s.clock.elapsed
	usedArguments := 0
	for consumed < len(input) && c.wait == nil && !c.conn.Closed() && !s.isStopping {
		c.parser.Guest = c.needsPassword()
		args, size, err := c.parser.Parse(input[consumed:], s.args)
		if err != nil {
			c.conn.Write(resp.AppendError(nil, "ERR "+err.Error()))
			s.stats.countError("ERR")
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
		consumed += size
	}
	clear(s.args[:usedArguments]) // They point into a buffer that may be huge.
	s.stats.inputBytes += int64(consumed)
	return consumed
}

func (c *client) needsPassword() bool { return !c.authenticated && c.server.settings.Password != "" }

// limitQuery closes a client that has sent too much that is not yet executed.
func (c *client) limitQuery(unparsedBytes int) {
	if int64(unparsedBytes+c.transaction.queuedBytes) > c.server.settings.MaxQueryBytes {
		c.server.stats.queryLimitCloses++
		c.drop("client-query-buffer-limit")
	}
}

// OnDrain implements [eventloop.Handler].
func (c *client) OnDrain() {
	c.overSoftLimitAt = 0
	if c.isAttachedReplica() {
		c.server.replication.nudge.Reset(0)
	}
}

// OnEOF implements [eventloop.Handler].
func (c *client) OnEOF() {
	c.stopWaiting()
	c.conn.CloseAfterFlush()
}

// OnClose implements [eventloop.Handler].
func (c *client) OnClose(error) {
	c.stopWaiting()
	c.reset()
	if c.isAttachedReplica() {
		c.replica.detach()
	}
	delete(c.server.pause.postponed, c)
	delete(c.server.clients, c.id)
	c.server.stats.closedOutputBytes += c.conn.Sent()
}

// reset returns the session to that of a new connection.
func (c *client) reset() {
	c.endTransaction()
	c.unsubscribeFromAll()
	c.stopTracking()
	c.stopMonitoring()
	c.db, c.reply.Protocol, c.replyMode = c.server.keyspace.DB(0), resp.RESP2, replyOn
	c.authenticated = c.server.settings.Password == ""
	c.name, c.noEvict, c.noTouch = "", false, false
}

// beginReply lends the connection's output to c.reply, and makes c the client
// on whose behalf keys are used.
func (c *client) beginReply() reply.Mark {
	s := c.server
	s.current, s.keyspace.NoTouch = c, c.noTouch
	s.keyspace.NowMillis = s.clock.unix().Milliseconds()
	c.reply.Bytes, c.replying = c.conn.Output(), true
	if c.reply.MaxBytes = c.outputLimit().HardBytes; c.reply.MaxBytes > 0 {
		c.reply.MaxBytes += int64(len(c.reply.Bytes))
	}
	return c.reply.Mark()
}

func (c *client) endReply(start reply.Mark) {
	switch c.replyMode {
	case replyOn:
	case replyOff:
		c.reply.Rewind(start)
	case replySkipNext:
		c.replyMode = replySkipThis
	case replySkipThis:
		c.reply.Rewind(start)
		c.replyMode = replyOn
	}
	if c.reply.Overflowed() {
		c.reply.Rewind(start)
		c.server.stats.outputLimitCloses++
		defer c.drop("client-output-buffer-limit")
	}
	if c.deferredPushes != nil {
		c.reply.Bytes, c.deferredPushes = append(c.reply.Bytes, c.deferredPushes...), nil
	}
	c.conn.SetOutput(c.reply.Bytes)
	c.reply.Bytes, c.replying, c.server.current = nil, false, nil
	c.flush()
	if c.closing {
		c.conn.CloseAfterFlush()
	}
}

// push sends a message that is not the reply to a command.
func (c *client) push(write func(*reply.Writer)) {
	w := reply.Writer{Protocol: c.reply.Protocol}
	switch {
	case c.conn.Closed():
	case c.replying:
		w.Bytes = c.deferredPushes
		write(&w)
		c.deferredPushes = w.Bytes
	default:
		w.Bytes = c.conn.Output()
		write(&w)
		c.conn.SetOutput(w.Bytes)
		c.flush()
	}
}

// flush has the output sent, unless the client has let too much of it pile up.
func (c *client) flush() {
	c.conn.Flush()
	if c.isStranger && c.needsPassword() && c.conn.Unsent() > maxStrangerOutputBytes && !c.conn.Closed() {
		c.server.stats.outputLimitCloses++
		c.drop("requirepass")
	}
	limit := c.outputLimit()
	if limit.HardBytes == 0 && limit.SoftBytes == 0 || c.conn.Closed() {
		return
	}
	if isOverLimit(limit, int64(c.conn.Unsent()), &c.overSoftLimitAt, c.server.clock.elapsed) {
		c.server.stats.outputLimitCloses++
		c.drop("client-output-buffer-limit")
	}
}

func (c *client) outputLimit() *settings.OutputLimit {
	if c.subscriptions.total > 0 {
		return &c.server.settings.OutputLimits.PubSub
	}
	return &c.server.settings.OutputLimits.Normal
}

// isOverLimit also keeps the time since which the soft limit has been passed.
func isOverLimit(limit *settings.OutputLimit, unsentBytes int64, overSoftLimitAt *time.Duration, now time.Duration) bool {
	if limit.SoftBytes == 0 || unsentBytes < limit.SoftBytes {
		*overSoftLimitAt = 0
	} else if *overSoftLimitAt == 0 {
		*overSoftLimitAt = now
	}
	return limit.HardBytes > 0 && unsentBytes >= limit.HardBytes ||
		*overSoftLimitAt > 0 && now-*overSoftLimitAt > time.Duration(limit.SoftSeconds)*time.Second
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
		return c.spellAddress(nil)
	}
	return c.spellAddress(c.conn.RemoteAddr())
}

func (c *client) localAddress() string { return c.spellAddress(c.conn.LocalAddr()) }

func (c *client) spellAddress(address net.Addr) string {
	switch address.(type) {
	case nil:
		return "?:0"
	case *net.UnixAddr:
		return c.server.settings.UnixSocket + ":0"
	}
	return address.String()
}

func (c *client) isOnUnixSocket() bool {
	_, isUnix := c.conn.LocalAddr().(*net.UnixAddr)
	return isUnix
}
