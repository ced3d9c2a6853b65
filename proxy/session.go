package proxy

import (
	"strconv"
	"strings"
	"time"

	"keyway/internal/redis/acl"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/introspect"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/pubsub"
	"keyway/proxy/internal/task"
	"keyway/proxy/internal/tracker"
	"keyway/proxy/internal/transaction"
)

// modes are the states in which a client's commands need a closer look.
type modes uint8

const (
	modeQueueing modes = 1 << iota // between MULTI and EXEC
	modeSubscribed
	modeMuted      // CLIENT REPLY OFF
	modeSkipping   // CLIENT REPLY SKIP, until the next command has been taken
	modeCaching    // CLIENT CACHING, until the next command or transaction has been
	modeRestricted // by its user's rules, or the pool's restrictions
	modeGuest      // until it has logged in, if the pool asks for that
	modeChanging   // until the changes of its subscriptions are confirmed
)

// session is what a client has set up with its commands.
type session struct {
	id          int64
	connectedAt time.Duration
	lastActive  time.Duration
	lastCommand *command.Spec

	state  link.State
	sender link.Sender
	modes  modes
	// user is the default one for a guest.
	user *acl.User

	// These are nil while the client makes no use of them.
	transaction *transaction.Queue
	watch       *transaction.Watch
	subscriber  *pubsub.Subscriber
	tracker     *tracker.Tracker
	monitor     *introspect.Monitor
	task        *task.Task

	name, libraryName, libraryVersion string
	// sessionBytes is its part of the client's account.
	sessionBytes int
}

func (s *session) ID() int64         { return s.id }
func (s *session) State() link.State { return s.state }
func (s *session) Subscribed() bool  { return s.subscriber.Active() }
func (s *session) isGuest() bool     { return s.modes&modeGuest != 0 }
func (s *session) isBlocked() bool   { return s.task != nil && s.task.Blocked != nil }

// showsBlocked is isBlocked as other clients see it, who may conclude that they come later.
func (s *session) showsBlocked() bool { return s.isBlocked() && s.task.Blocked.InPlace }

// readsExactly reports whether the shard must see the client's reads, which it has watched or tracked.
func (s *session) readsExactly() bool { return s.watch != nil || s.tracker != nil }

func (s *session) endCaching() { s.modes, s.sender.Caching = s.modes&^modeCaching, link.CachingUnsaid }

// quietFor is the time since the client's last command, or since it connected.
func (c *client) quietFor() time.Duration {
	return c.worker.loop.Elapsed() - max(c.lastActive, c.connectedAt)
}

// resetSession gives up all that RESET does.
func (c *client) resetSession() {
	c.endTransaction()
	c.unwatch()
	c.subscriber.UnsubscribeAll()
	c.stopTracking()
	if c.monitor != nil {
		c.front.monitors.Remove(c.monitor)
	}
	c.state, c.modes, c.name, c.subscriber, c.monitor = link.Default, 0, "", nil, nil
	c.logOut()
}

var clientReply, clientCaching = command.Named("client|reply"), command.Named("client|caching")

// expireModes ends the modes that held for one command, which has been taken.
func (s *session) expireModes(cmd *call.Call, before modes) {
	if cmd.Spec != clientReply {
		s.modes &^= before & modeSkipping
	}
	if s.task == nil && s.transaction == nil && cmd.Spec != clientCaching {
		s.endCaching()
	}
}

// afterTask does what had to wait for the client's task to end, or for the changes of its subscriptions.
func (c *client) afterTask() {
	c.endCaching()
	c.task = nil
	if c.Subscribed() {
		c.modes |= modeSubscribed
	} else {
		c.subscriber, c.modes = nil, c.modes&^modeSubscribed
	}
	if c.gone {
		c.resetSession()
	}
	c.countSession()
}

// switchState needs the barrier passed.
func (c *client) switchState(next link.State) {
	previous := c.state
	c.state = next
	if c.tracker != nil && next != previous {
		c.tracker.Follow(previous)
	}
}

func addSessionCommands(table handlerTable) {
	table.add(atOnce(ping), "ping")
	table.add(atOnce(func(_ *client, cmd *call.Call) outcome.Reply { return outcome.Of(resp.AppendBulk(nil, cmd.Args[1])) }), "echo")
	table.add(atOnce(auth), "auth")
	table.add(afterBarrier(hello), "hello")
	table.add(inTask(selectDatabase), "select")
	table.add(afterBarrier(func(c *client, _ *call.Call) outcome.Reply {
		c.resetSession()
		return outcome.Of(resp.AppendSimple(nil, "RESET"))
	}), "reset")
	table.add(atOnce(func(c *client, _ *call.Call) outcome.Reply {
		c.quit()
		return outcome.OK
	}), "quit")
}

var replyPong = outcome.Of([]byte("+PONG\r\n"))

func ping(c *client, cmd *call.Call) outcome.Reply {
	switch {
	case len(cmd.Args) > 2:
		return outcome.Error(command.WrongArity(cmd.Spec))
	case c.Subscribed() && c.state.Protocol == resp.RESP2:
		return outcome.Of(resp.AppendCommand(nil, "pong", strings.Join(cmd.Words()[1:], "")))
	case len(cmd.Args) == 2:
		return outcome.Of(resp.AppendBulk(nil, cmd.Args[1]))
	}
	return replyPong
}

func auth(c *client, cmd *call.Call) outcome.Reply {
	user, password := []byte(acl.DefaultName), cmd.Args[len(cmd.Args)-1]
	switch {
	case len(cmd.Args) > 3:
		return outcome.Error(command.ErrSyntax)
	case len(cmd.Args) == 3:
		user = cmd.Args[1]
	case !c.front.users.Named(acl.DefaultName).NeedsPassword():
		return outcome.Error(command.ErrNeedlessAuth)
	}
	if !authenticate(c, user, password) {
		return outcome.Error(command.ErrWrongPassword)
	}
	return outcome.OK
}

func hello(c *client, cmd *call.Call) outcome.Reply {
	asked, err := command.ParseHello(cmd.Args, c.state.Protocol, c.name)
	switch {
	case err != nil:
		return outcome.Error(err)
	case asked.Credentials != nil && !authenticate(c, asked.Credentials[0], asked.Credentials[1]):
		return outcome.Error(command.ErrWrongPassword)
	case c.isGuest():
		return outcome.Error(command.ErrHelloNoAuth)
	}
	c.name = asked.Name
	next := link.State{Protocol: asked.Protocol, Database: c.state.Database}
	c.switchState(next)

	reply := resp.AppendStrings(resp.AppendMapHeader(nil, next.Protocol, 7), "server", "redis", "version", command.RedisVersion, "proto")
	reply = resp.AppendStrings(resp.AppendInt(reply, int64(next.Protocol)), "id")
	reply = resp.AppendStrings(resp.AppendInt(reply, c.id), "mode", "standalone", "role", "master", "modules")
	return outcome.Of(resp.AppendArrayHeader(reply, 0))
}

func selectDatabase(c *client, t *task.Task, cmd *call.Call) outcome.Reply {
	number, ok := resp.ParseInt(cmd.Args[1])
	switch {
	case !ok:
		return outcome.Error(command.ErrNotInteger)
	case number != int64(int32(number)):
		return outcome.Errorf("ERR value is out of range, value must between -2147483648 and 2147483647")
	case number < 0 || number > 0 && number >= countDatabases(c, t):
		return outcome.Error(command.ErrNoSuchDatabase)
	case number > 0 && c.front.HasOneDatabase(): // The first link to a shard may have shown that.
		return outcome.Error(command.ErrNoSuchDatabase)
	}
	c.front.heat.NoteUse(cmd.Args[1], false)
	c.switchState(link.State{Protocol: c.state.Protocol, Database: int(number)})
	return outcome.OK
}

// countDatabases returns how many databases the pool's clients may select.
func countDatabases(c *client, t *task.Task) int64 {
	if c.front.HasOneDatabase() {
		return 1
	}
	if known := c.front.databases.Load(); known > 0 {
		return known
	}
	setting, _ := t.Call(c.pool.AnyShard(), "CONFIG", "GET", "databases").Field("databases")
	count, err := strconv.ParseInt(setting.String(), 10, 32)
	if err != nil {
		return pool.DefaultDatabases
	}
	c.front.databases.Store(count)
	return count
}
