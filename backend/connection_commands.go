package backend

import (
	"crypto/sha256"
	"crypto/subtle"
	"slices"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// redisVersion is the release whose behaviour the store has.
const redisVersion = command.RedisVersion

// defaultUser is the one user there is.
const defaultUser = "default"

func connectionCommands() family {
	return family{"ping": ping, "echo": echo, "hello": hello, "auth": auth, "select": selectDB, "quit": quit, "reset": reset}
}

func ping(c *client, args [][]byte) error {
	switch {
	case len(args) > 2:
		return command.WrongArity(c.spec)
	case c.subscriptions.total > 0 && c.reply.Protocol == resp.RESP2:
		c.reply.Strings("pong", string(slices.Concat(args[1:]...)))
	case len(args) == 2:
		c.reply.Bulk(args[1])
	default:
		c.reply.Status("PONG")
	}
	return nil
}

func echo(c *client, args [][]byte) error {
	c.reply.Bulk(args[1])
	return nil
}

func quit(c *client, _ [][]byte) error {
	c.closing = true
	c.reply.OK()
	return nil
}

func reset(c *client, _ [][]byte) error {
	c.reset()
	c.reply.Status("RESET")
	return nil
}

func selectDB(c *client, args [][]byte) error {
	db, err := c.server.parseDB(args[1])
	if err != nil {
		return err
	}
	c.db = db
	c.reply.OK()
	return nil
}

func auth(c *client, args [][]byte) error {
	user := []byte(defaultUser)
	switch {
	case len(args) > 3:
		return errSyntax
	case len(args) == 3:
		user = args[1]
	case c.server.settings.Password == "":
		return command.ErrNeedlessAuth
	}
	if err := c.authenticate(user, args[len(args)-1]); err != nil {
		return err
	}
	c.reply.OK()
	return nil
}

// authenticate compares digests, so that its time tells nothing of the password.
func (c *client) authenticate(user, password []byte) error {
	required := c.server.settings.Password
	given, wanted := sha256.Sum256(password), sha256.Sum256([]byte(required))
	if string(user) != defaultUser || required != "" && subtle.ConstantTimeCompare(given[:], wanted[:]) == 0 {
		return command.ErrWrongPassword
	}
	c.authenticated, c.isStranger = true, false
	return nil
}

func hello(c *client, args [][]byte) error {
	asked, err := command.ParseHello(args, c.reply.Protocol, c.name)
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
	c.reply.Protocol, c.name = asked.Protocol, asked.Name

	c.reply.Map(7)
	c.reply.StringField("server", "redis")
	c.reply.StringField("version", redisVersion)
	c.reply.IntField("proto", int64(asked.Protocol))
	c.reply.IntField("id", c.id)
	c.reply.StringField("mode", "standalone")
	c.reply.StringField("role", choose(c.server.isReplica(), "replica", "master"))
	c.reply.String("modules")
	c.reply.Array(0)
	return nil
}
