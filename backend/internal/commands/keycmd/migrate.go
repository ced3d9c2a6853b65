package keycmd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strconv"
	"time"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/rdb"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

const (
	errMigrateConnect = resp.ServerError("IOERR error or timeout connecting to the client")
	errMigrateWrite   = resp.ServerError("IOERR error or timeout writing to target instance")
	errMigrateRead    = resp.ServerError("IOERR error or timeout reading to target instance")
	errMigrateKeys    = resp.ServerError("ERR When using MIGRATE KEYS option, the key argument must be set to the empty string")

	// MIGRATE's timeout applies to each exchange with the target.
	defaultMigrateTimeout = time.Second
	maxMigrateTimeout     = time.Hour
)

// migration is a MIGRATE. As in Redis it holds the whole store up until the target
// has answered, which is what makes it atomic.
type migration struct {
	address        string
	keys           [][]byte
	keep, replace  bool
	authentication []string
	db             int
	timeout        time.Duration
}

func parseMigration(args [][]byte) (m migration, err error) {
	m = migration{address: net.JoinHostPort(string(args[1]), string(args[2])), keys: args[3:4], timeout: defaultMigrateTimeout}
	for o := parse.Options(args[6:]); o.More(); {
		switch {
		case o.Flag("copy"):
			m.keep = true
		case o.Flag("replace"):
			m.replace = true
		case o.With("auth", 1):
			m.authentication = []string{"AUTH", string(o.Next())}
		case o.With("auth2", 2):
			m.authentication = []string{"AUTH", string(o.Next()), string(o.Next())}
		case !o.Flag("keys"):
			return m, command.ErrSyntax
		case len(args[3]) > 0:
			return m, errMigrateKeys
		default:
			m.keys, o = o, nil
		}
	}
	timeoutMillis, db, err := parse.Indexes(args[5], args[4])
	m.db = db
	if timeoutMillis > 0 {
		m.timeout = time.Duration(min(int64(timeoutMillis), maxMigrateTimeout.Milliseconds())) * time.Millisecond
	}
	return m, err
}

func migrate(c *commands.Context, args [][]byte, secure *tls.Config) error {
	m, err := parseMigration(args)
	if err != nil {
		return err
	}
	if countFound(m.keys, c.DB.Read) == 0 {
		c.Reply.Status("NOKEY")
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), m.timeout)
	defer cancel()
	target, err := resp.DialTLS(ctx, "tcp", m.address, secure)
	if err != nil {
		return errMigrateConnect
	}
	defer target.Close()
	for _, request := range [][]string{m.authentication, {"SELECT", strconv.Itoa(m.db)}} {
		if request == nil {
			continue
		}
		if err := m.exchange(target, request); err != nil {
			return err
		}
	}
	c.Reply.OK()
	return m.transfer(c, target)
}

// transfer goes on after a key that the target refuses, and reports the first.
func (m *migration) transfer(c *commands.Context, target *resp.Client) (firstErr error) {
	for _, key := range m.keys {
		entry := c.DB.Edit(key)
		if entry == nil {
			continue
		}
		var ttl int64
		if deadline := c.DB.Deadline(entry); deadline != keyspace.NoDeadline {
			ttl = max(int64(deadline)-c.Keyspace.NowMillis, 1)
		}
		request := []string{"RESTORE", string(key), strconv.FormatInt(ttl, 10), string(rdb.Seal(c.DB.Value(entry).Dump))}
		if m.replace {
			request = append(request, "REPLACE")
		}
		switch err := m.exchange(target, request); {
		case errors.Is(err, errMigrateWrite), errors.Is(err, errMigrateRead):
			return err
		case err != nil:
			firstErr = cmp.Or(firstErr, err)
		case !m.keep:
			c.DB.Delete(entry, keyspace.Generic.Event("del"))
			c.PropagateAs("DEL", key)
		}
	}
	return firstErr
}

func (m *migration) exchange(target *resp.Client, request []string) error {
	if target.SetDeadline(time.Now().Add(m.timeout)) != nil || target.Send(request...) != nil {
		return errMigrateWrite
	}
	answer, err := target.Receive()
	switch {
	case err != nil:
		return errMigrateRead
	case answer.Err() != nil:
		return reply.Errorf("ERR Target instance replied with error: %s", answer.Text)
	}
	return nil
}
