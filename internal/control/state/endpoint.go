package state

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// gRPC would wait for up to two minutes before it tried a server again.
	firstReconnectDelay = 50 * time.Millisecond
	lastReconnectDelay  = 500 * time.Millisecond
	// keepAliveInterval is the shortest that gRPC allows.
	keepAliveInterval = 10 * time.Second
)

var errLoggedOut = errors.New("etcd has forgotten this proxy's login")

// endpoint is the connection to one of etcd's servers. Each has a client of its own: a
// shared one takes turns among all that accept a connection, cut off from their peers or not.
type endpoint struct {
	address string
	config  clientv3.Config
	// client holds nil until the first connection, since making a client that must
	// log in fails while etcd is away. Whoever has taken it out has the lock.
	client chan *clientv3.Client
	// lastFailure is gRPC's account of a timeout, such as a bad certificate.
	lastFailure atomic.Pointer[string]
}

// newEndpoint takes the login, TLS settings and lifetime from config.
func newEndpoint(address string, config clientv3.Config) *endpoint {
	e := &endpoint{address: address, client: make(chan *clientv3.Client, 1)}
	delays := backoff.DefaultConfig
	delays.BaseDelay, delays.MaxDelay = firstReconnectDelay, lastReconnectDelay
	config.Endpoints, config.DialKeepAliveTime, config.DialKeepAliveTimeout = []string{address}, keepAliveInterval, etcdTimeout
	config.DialOptions = []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: delays, MinConnectTimeout: etcdTimeout}), grpc.WithChainUnaryInterceptor(e.observe),
	}
	if config.Username != "" {
		config.DialTimeout = etcdTimeout
	}
	e.config = config
	e.client <- nil
	return e
}

// observe sees each attempt of a request, below the client's own retries.
func (e *endpoint) observe(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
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

// explain gives a timeout its cause, if that is known.
func (e *endpoint) explain(err error) error {
	if cause := e.lastFailure.Load(); cause != nil && errors.Is(err, context.DeadlineExceeded) {
		return errors.New(*cause)
	}
	return err
}

func (e *endpoint) connect(ctx context.Context) (client *clientv3.Client, err error) {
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
func (e *endpoint) discard(stale *clientv3.Client) {
	client := <-e.client
	if client == stale {
		client = nil
		defer stale.Close()
	}
	e.client <- client
}

func (e *endpoint) close() {
	client := <-e.client
	if client != nil {
		client.Close()
	}
	e.client <- client
}
