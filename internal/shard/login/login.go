// Package login opens the blocking connections that Keyway makes to Redis servers, so
// that all of them use the same TLS settings and credentials.
package login

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"keyway/conf"
	"keyway/internal/base/tlsconn"
	"keyway/internal/redis/resp"
)

// Credentials get a connection in. The zero value makes a plain one and sends nothing.
type Credentials struct {
	User, Password string
	// TLS is not used on a Unix socket, where Redis has none.
	TLS *tls.Config
}

// ToShards returns what a pool's shards are reached with.
func ToShards(pool conf.Pool) Credentials {
	return credentials(pool.Security.ShardUser, pool.ShardPassword, pool.Security.ShardTLS)
}

// ToSentinels returns what its Sentinels are reached with.
func ToSentinels(pool conf.Pool) Credentials {
	return credentials(pool.Security.SentinelUser, pool.Failover.SentinelPassword, pool.Security.SentinelTLS)
}

func credentials(user, password string, secure *conf.TLS) Credentials {
	if secure == nil {
		return Credentials{User: user, Password: password}
	}
	return Credentials{user, password, secure.Config}
}

// Dial returns a connection that has logged in. The context's deadline, if any, becomes
// the connection's.
func (c Credentials) Dial(ctx context.Context, address conf.Address) (*resp.Client, error) {
	plain, err := new(net.Dialer).DialContext(ctx, string(address.Network), address.Addr)
	if err != nil {
		return nil, err
	}
	return c.Open(ctx, plain, address)
}

// Open is the part of [Credentials.Dial] that waits for the server, and not only for its
// host. It closes plain if that fails.
func (c Credentials) Open(ctx context.Context, plain net.Conn, address conf.Address) (*resp.Client, error) {
	if address.Network == conf.Unix {
		c.TLS = nil
	}
	conn, err := tlsconn.Secure(ctx, plain, address.Addr, c.TLS)
	if err != nil {
		return nil, err
	}
	client := resp.NewClient(conn)
	deadline, _ := ctx.Deadline()
	_ = client.SetDeadline(deadline) // Its first use reports a closed connection.
	stop := context.AfterFunc(ctx, func() { client.Close() })
	if err = c.Authenticate(client); !stop() {
		err = cmp.Or(err, context.Cause(ctx))
	}
	if err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

// Authenticate logs a connection in. Its error never holds the password.
func (c Credentials) Authenticate(client *resp.Client) (err error) {
	switch {
	case c.User != "":
		_, err = client.Do("AUTH", c.User, c.Password)
	case c.Password != "":
		_, err = client.Do("AUTH", c.Password)
	}
	if reply, ok := errors.AsType[resp.ServerError](err); ok {
		// A server without AUTH quotes what it was sent.
		text, _, _ := strings.Cut(string(reply), ", with args beginning with")
		err = resp.ServerError(text)
	}
	if err != nil {
		return fmt.Errorf("AUTH failed: %w", err)
	}
	return nil
}
