package backend

import (
	"crypto/sha256"
	"crypto/subtle"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/info"
	"keyway/internal/redis/resp"
)

// redisVersion is the release whose behaviour the store has.
const redisVersion = command.RedisVersion

// defaultUser is the one user there is.
const defaultUser = "default"

func connectionCommands() handlers {
	return handlers{"ping": ping, "echo": echo, "hello": hello, "auth": auth, "select": selectDB, "quit": quit, "reset": reset}
}

func ping(c *client, args [][]byte) error {
	switch {
	case len(args) > 2:
		return command.WrongArity(c.Spec)
	case c.subscriptions.total > 0 && c.Reply.Protocol == resp.RESP2:
		c.Reply.Strings("pong", string(slices.Concat(args[1:]...)))
	case len(args) == 2:
		c.Reply.Bulk(args[1])
	default:
		c.Reply.Status("PONG")
	}
	return nil
}

func echo(c *client, args [][]byte) error {
	c.Reply.Bulk(args[1])
	return nil
}

func quit(c *client, _ [][]byte) error {
	c.closing = true
	c.Reply.OK()
	return nil
}

func reset(c *client, _ [][]byte) error {
	c.reset()
	c.Reply.Status("RESET")
	return nil
}

func selectDB(c *client, args [][]byte) error {
	db, err := c.ParseDB(args[1])
	if err != nil {
		return err
	}
	c.DB = db
	c.Reply.OK()
	return nil
}

func auth(c *client, args [][]byte) error {
	user := []byte(defaultUser)
	switch {
	case len(args) > 3:
		return command.ErrSyntax
	case len(args) == 3:
		user = args[1]
	case c.Settings.Password == "":
		return command.ErrNeedlessAuth
	}
	if err := c.authenticate(user, args[len(args)-1]); err != nil {
		return err
	}
	c.Reply.OK()
	return nil
}

// authenticate compares digests, so that its time tells nothing of the password.
func (c *client) authenticate(user, password []byte) error {
	required := c.Settings.Password
	given, wanted := sha256.Sum256(password), sha256.Sum256([]byte(required))
	if string(user) != defaultUser || required != "" && subtle.ConstantTimeCompare(given[:], wanted[:]) == 0 {
		c.server.stats.wrongPasswords++
		return command.ErrWrongPassword
	}
	c.authenticated, c.neverAuthenticated = true, false
	return nil
}

func hello(c *client, args [][]byte) error {
	asked, err := command.ParseHello(args, c.Reply.Protocol, c.name)
	if err != nil {
		return err
	}
	if asked.Credentials != nil {
		if err := c.authenticate(asked.Credentials[0], asked.Credentials[1]); err != nil {
			return err
		}
	}
	if c.needsPassword() {
		return command.ErrHelloNoAuth
	}
	c.Reply.Protocol, c.name = asked.Protocol, asked.Name

	c.Reply.Map(7)
	c.Reply.StringField("server", "redis")
	c.Reply.StringField("version", redisVersion)
	c.Reply.IntField("proto", int64(asked.Protocol))
	c.Reply.IntField("id", c.id)
	c.Reply.StringField("mode", "standalone")
	c.Reply.StringField("role", info.Choose(c.server.replication.IsReplica(), "replica", "master"))
	c.Reply.String("modules")
	c.Reply.Array(0)
	return nil
}
