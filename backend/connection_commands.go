package backend

import (
	"crypto/sha256"
	"crypto/subtle"
	"math"
	"slices"

	"keyway/backend/internal/keyspace"
	"keyway/internal/command"
	"keyway/internal/resp"
)

// redisVersion is the release whose behaviour the store has.
const redisVersion = "7.2.0"

const (
	errWrongPassword  = resp.ServerError("WRONGPASS invalid username-password pair or user is disabled.")
	errNeedlessAuth   = resp.ServerError("ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?")
	errHelloNoAuth    = resp.ServerError("NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the same time")
	errProtocolSyntax = resp.ServerError("ERR Protocol version is not an integer or out of range")
	errProtocol       = resp.ServerError("NOPROTO unsupported protocol version")
	errClientName     = resp.ServerError("ERR Client names cannot contain spaces, newlines or special characters.")
)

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

func (s *Server) parseDB(arg []byte) (*keyspace.DB, error) {
	index, err := parseBetween(arg, math.MinInt32, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	return s.database(index)
}

func (s *Server) database(index int) (*keyspace.DB, error) {
	if index < 0 || index >= s.keyspace.Databases() {
		return nil, command.ErrNoSuchDatabase
	}
	return s.keyspace.DB(index), nil
}

func auth(c *client, args [][]byte) error {
	user := []byte(defaultUser)
	switch {
	case len(args) > 3:
		return errSyntax
	case len(args) == 3:
		user = args[1]
	case c.server.settings.Password == "":
		return errNeedlessAuth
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
		return errWrongPassword
	}
	c.authenticated, c.isStranger = true, false
	return nil
}

func hello(c *client, args [][]byte) error {
	protocol, name := c.reply.Protocol, c.name
	o := options{args[1:]}
	if o.more() {
		version, ok := resp.ParseInt(o.next())
		if !ok {
			return errProtocolSyntax
		}
		if version != int64(resp.RESP2) && version != int64(resp.RESP3) {
			return errProtocol
		}
		protocol = resp.Protocol(version)
	}
	var credentials [][]byte
	for o.more() {
		switch {
		case o.with("auth", 2):
			credentials = [][]byte{o.next(), o.next()}
		case o.with("setname", 1):
			if name = string(o.next()); !isOneWord(name) {
				return errClientName
			}
		default:
			return errorf("ERR Syntax error in HELLO option '%s'", command.Echoed(o.next()))
		}
	}
	if credentials != nil {
		if err := c.authenticate(credentials[0], credentials[1]); err != nil {
			return err
		}
	}
	if c.needsPassword() {
		return errHelloNoAuth
	}
	c.reply.Protocol, c.name = protocol, name

	c.reply.Map(7)
	c.reply.StringField("server", "redis")
	c.reply.StringField("version", redisVersion)
	c.reply.IntField("proto", int64(protocol))
	c.reply.IntField("id", c.id)
	c.reply.StringField("mode", "standalone")
	c.reply.StringField("role", choose(c.server.isReplica(), "replica", "master"))
	c.reply.String("modules")
	c.reply.Array(0)
	return nil
}

// isOneWord reports whether text can stand in a line of CLIENT LIST.
func isOneWord(text string) bool {
	return !slices.ContainsFunc([]byte(text), func(b byte) bool { return b < '!' || b > '~' })
}
