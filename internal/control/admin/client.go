package admin

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"time"

	"keyway/internal/control/access"
	"keyway/internal/control/state"
)

const requestTimeout = 30 * time.Second

// ErrUnreachable is in the errors of requests that got no answer.
var ErrUnreachable = access.ErrUnreachable

// Client calls the routes of a proxy's admin server.
type Client access.Client

// peer calls another proxy. A timeout of 0 is the route's.
func (s *Service) peer(member state.Member, timeout time.Duration) Client {
	client := Client(s.Control.Peers().Client(member))
	client.Timeout = timeout
	return client
}

func get[Reply any](ctx context.Context, c Client, path string, query url.Values) (Reply, error) {
	return call[Reply](ctx, c, http.MethodGet, url.URL{Path: path, RawQuery: query.Encode()}, nil)
}

func call[Reply any](ctx context.Context, c Client, method string, target url.URL, body []byte) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.Timeout, requestTimeout))
	defer cancel()
	err = access.Client(c).Call(ctx, method, target, body, &reply)
	return reply, err
}
