package state

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"keyway/conf"
	"keyway/internal/certs"
	"keyway/internal/smallfile"
)

const (
	etcdTimeout = 3 * time.Second
	// gRPC would wait for up to two minutes before it tried a server again.
	firstReconnectDelay = 50 * time.Millisecond
	lastReconnectDelay  = 500 * time.Millisecond
	// keepAliveInterval is the shortest that gRPC allows.
	keepAliveInterval = 10 * time.Second
)

var (
	errAway      = errors.New("etcd does not answer")
	errLoggedOut = errors.New("etcd has forgotten this proxy's login")
)

// etcd is the connection that all pools share. Its keys are
//
//	PREFIX/POOL/record       the record, as JSON
//	PREFIX/POOL/members/ID   a proxy, for as long as it renews its lease
type etcd struct {
	prefix string
	config clientv3.Config
	// client holds nil until the first connection, since making a client that must
	// log in fails while etcd is away. Whoever has taken it out has the lock.
	client chan *clientv3.Client
	// lastFailure is gRPC's account of a timeout, such as a bad certificate.
	lastFailure atomic.Pointer[string]
}

// newEtcd returns nil if the settings name no endpoint.
func newEtcd(settings conf.Etcd) (*etcd, error) {
	if len(settings.Endpoints) == 0 {
		return nil, nil
	}
	secure, err := tlsConfig(settings)
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	delays := backoff.DefaultConfig
	delays.BaseDelay, delays.MaxDelay = firstReconnectDelay, lastReconnectDelay
	e := &etcd{prefix: settings.Prefix, client: make(chan *clientv3.Client, 1), config: clientv3.Config{
		Endpoints: settings.Endpoints, Username: settings.Username, Password: settings.Password, TLS: secure,
		DialKeepAliveTime: keepAliveInterval, DialKeepAliveTimeout: etcdTimeout, Logger: zap.NewNop(),
	}}
	e.config.DialOptions = []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: delays, MinConnectTimeout: etcdTimeout}), grpc.WithChainUnaryInterceptor(e.observe),
	}
	if settings.Username != "" {
		e.config.DialTimeout = etcdTimeout
	}
	e.client <- nil
	return e, nil
}

func tlsConfig(settings conf.Etcd) (*tls.Config, error) {
	if !settings.TLS {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if settings.CAFile != "" {
		authorities, err := smallfile.Read(settings.CAFile, smallfile.SettingsMB)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("ca_file: %s holds no certificate in PEM form", settings.CAFile)
		}
	}
	if settings.CertFile != "" {
		pair, err := certs.LoadPair(settings.CertFile, settings.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// observe sees each attempt of a request, below the client's own retries.
func (e *etcd) observe(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	switch {
	case status.Code(err) == codes.DeadlineExceeded:
		e.lastFailure.Store(new(status.Convert(err).Message()))
	case strings.HasSuffix(method, "/Authenticate") && errors.Is(rpctypes.Error(err), rpctypes.ErrInvalidAuthToken):
		// The client shows its old token even to get a new one, which etcd 3.4 refuses forever.
		return errLoggedOut
	}
	return err
}

func (e *etcd) connect(ctx context.Context) (client *clientv3.Client, err error) {
	select {
	case client = <-e.client:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if client == nil {
		client, err = clientv3.New(e.config)
	}
	e.client <- client
	return client, err
}

// discard has the next request log in afresh.
func (e *etcd) discard(stale *clientv3.Client) {
	client := <-e.client
	if client == stale {
		client = nil
		defer stale.Close()
	}
	e.client <- client
}

func (e *etcd) close() {
	if e == nil {
		return
	}
	client := <-e.client
	if client != nil {
		client.Close()
	}
	e.client <- client
}

// ask makes one request, for a bounded time. Any failure but a refusal is [errAway].
func ask[Reply any](ctx context.Context, e *etcd, request func(context.Context, *clientv3.Client) (Reply, error)) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	client, err := e.connect(ctx)
	if err == nil {
		reply, err = request(ctx, client)
	}
	if errors.Is(err, errLoggedOut) {
		e.discard(client)
		if client, err = e.connect(ctx); err == nil {
			reply, err = request(ctx, client)
		}
	}
	if err == nil {
		return reply, nil
	}
	if cause := e.lastFailure.Load(); cause != nil && errors.Is(err, context.DeadlineExceeded) {
		err = errors.New(*cause)
	}
	for _, refusal := range []error{
		rpctypes.ErrAuthFailed, rpctypes.ErrPermissionDenied, rpctypes.ErrUserEmpty, rpctypes.ErrRequestTooLarge, rpctypes.ErrNoSpace,
	} {
		if errors.Is(err, refusal) {
			return reply, fmt.Errorf("etcd refuses: %w", err)
		}
	}
	return reply, fmt.Errorf("%w at %s: %w", errAway, strings.Join(e.config.Endpoints, ", "), err)
}

func (e *etcd) poolPrefix(pool string) string { return e.prefix + "/" + url.PathEscape(pool) + "/" }
func (e *etcd) recordKey(pool string) string  { return e.poolPrefix(pool) + "record" }
func (e *etcd) place(pool string) string      { return "the key " + e.recordKey(pool) + " in etcd" }

func (e *etcd) peek(ctx context.Context, pool string) (record Record, found bool, err error) {
	reply, err := ask(ctx, e, func(ctx context.Context, client *clientv3.Client) (*clientv3.GetResponse, error) {
		return client.Get(ctx, e.recordKey(pool))
	})
	if err != nil || len(reply.Kvs) == 0 {
		return record, false, err
	}
	record, err = unpackRecord(reply.Kvs[0].Value, e.place(pool))
	return record, true, err
}
