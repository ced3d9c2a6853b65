package proxy

import (
	"strconv"
	"strings"
	"time"

	"keyway/internal/acl"
	"keyway/internal/command"
	"keyway/internal/resp"
)

// defaultDatabases is assumed of shards that do not say how many they have.
const defaultDatabases = 16

// modes are the states in which a client's commands need a closer look.
type modes uint8

const (
	modeQueueing modes = 1 << iota // between MULTI and EXEC
	modeSubscribed
	modeMuted      // CLIENT REPLY OFF
	modeSkipping   // CLIENT REPLY SKIP, until the next command has been taken
	modeCaching    // CLIENT CACHING, until the next command or transaction has been
	modeRestricted // by its user's rules, or the pool's guards
)

// session is what a client has set up with its commands.
type session struct {
	id          int64
	connectedAt time.Duration
	lastActive  time.Duration
	lastCommand *command.Spec

	lane  lane
	modes modes
	// user is the default one for a guest.
	user *acl.User

	// These are nil while the client makes no use of them.
	transaction *transaction
	watch       *watch
	subscriber  *subscriber
	tracker     *tracker
	task        *task

	name, libraryName, libraryVersion string
	monitoring                        bool
}

// quietFor is the time since the client's last command, or since it connected.
func (c *client) quietFor() time.Duration { return c.now() - max(c.lastActive, c.connectedAt) }

// resetSession gives up all that RESET does.
func (c *client) resetSession() {
	c.endTransaction()
	c.unwatch()
	c.unsubscribeAll()
	c.stopTracking()
	c.stopMonitoring()
	c.lane, c.modes, c.name = defaultLane, 0, ""
	c.logOut()
}

// expireModes ends the modes that held for one command, which has been taken.
func (c *client) expireModes(cmd call, before modes) {
	if cmd.spec == nil || cmd.spec.Name != "client|reply" {
		c.modes &^= before & modeSkipping
	}
	if c.task == nil && c.modes&modeQueueing == 0 && (cmd.spec == nil || cmd.spec.Name != "client|caching") {
		c.modes &^= modeCaching
	}
}

// afterTask does what had to wait for the client's task to end.
func (c *client) afterTask() {
	c.modes &^= modeCaching
	if c.gone {
		c.resetSession()
	}
}

// switchLane needs the barrier passed.
func (c *client) switchLane(next lane) {
	previous := c.lane
	c.lane = next
	if c.tracker != nil && next != previous {
		c.tracker.follow(previous)
	}
}

func addSessionCommands(table handlerTable) {
	table.add(atOnce((*client).ping), "ping")
	table.add(atOnce(func(_ *client, cmd call) []byte { return resp.AppendBulk(nil, cmd.args[1]) }), "echo")
	table.add(atOnce((*client).auth), "auth")
	table.add(afterBarrier((*client).hello), "hello")
	table.add(asTask((*task).selectDatabase), "select")
	table.add(afterBarrier(func(c *client, _ call) []byte {
		c.resetSession()
		return resp.AppendSimple(nil, "RESET")
	}), "reset")
	table.add(atOnce(func(c *client, _ call) []byte {
		c.quit()
		return replyOK
	}), "quit")
}

func (c *client) ping(cmd call) []byte {
	switch {
	case len(cmd.args) > 2:
		return errorReply(command.WrongArity(cmd.spec).Error())
	case c.modes&modeSubscribed != 0 && c.lane.protocol == resp.RESP2:
		return resp.AppendCommand(nil, "pong", strings.Join(cmd.words()[1:], ""))
	case len(cmd.args) == 2:
		return resp.AppendBulk(nil, cmd.args[1])
	}
	return replyPong
}

func (c *client) auth(cmd call) []byte {
	user, password := []byte(acl.DefaultName), cmd.args[len(cmd.args)-1]
	switch {
	case len(cmd.args) > 3:
		return errorReply(command.ErrSyntax)
	case len(cmd.args) == 3:
		user = cmd.args[1]
	case !c.pool.users.Named(acl.DefaultName).NeedsPassword():
		return errorReply(command.ErrNeedlessAuth)
	}
	if !c.authenticate(user, password) {
		return errorReply(command.ErrWrongPassword)
	}
	return replyOK
}

func (c *client) hello(cmd call) []byte {
	asked, err := command.ParseHello(cmd.args, c.lane.protocol, c.name)
	switch {
	case err != nil:
		return errorReply(err.Error())
	case asked.Credentials != nil && !c.authenticate(asked.Credentials[0], asked.Credentials[1]):
		return errorReply(command.ErrWrongPassword)
	case c.parser.Guest:
		return errorReply(command.ErrHelloNoAuth)
	}
	c.name = asked.Name
	next := lane{asked.Protocol, c.lane.database}
	c.switchLane(next)

	reply := appendStrings(resp.AppendMapHeader(nil, next.protocol, 7), "server", "redis", "version", command.RedisVersion, "proto")
	reply = appendStrings(resp.AppendInt(reply, int64(next.protocol)), "id")
	reply = appendStrings(resp.AppendInt(reply, c.id), "mode", "standalone", "role", "master", "modules")
	return resp.AppendArrayHeader(reply, 0)
}

func (t *task) selectDatabase(cmd call) []byte {
	number, ok := resp.ParseInt(cmd.args[1])
	switch {
	case !ok:
		return errorReply(command.ErrNotInteger)
	case number != int64(int32(number)):
		return errorReply("ERR value is out of range, value must between -2147483648 and 2147483647")
	case number < 0 || number > 0 && number >= t.databases():
		return errorReply(command.ErrNoSuchDatabase)
	case number > 0:
		t.awaitSurvey()
	}
	if refusal := t.pool.refusalOfDatabase(cmd.args[1]); refusal != "" {
		return errorReply(refusal)
	}
	t.switchLane(lane{t.lane.protocol, int(number)})
	return replyOK
}

// databases returns how many databases the pool's clients may select.
func (t *task) databases() int64 {
	if t.pool.config.Database != 0 {
		return 1
	}
	if known := t.pool.databases.Load(); known > 0 {
		return known
	}
	setting, _ := t.call(t.pool.anyShard(), "CONFIG", "GET", "databases").Field("databases")
	count, err := strconv.ParseInt(setting.String(), 10, 32)
	if err != nil {
		return defaultDatabases
	}
	t.pool.databases.Store(count)
	return count
}
