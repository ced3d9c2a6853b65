package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

const requestTimeout = 30 * time.Second

// ErrUnreachable is in the errors of requests that got no answer.
var ErrUnreachable = errors.New("no proxy answers")

// Client talks to a proxy's admin address.
type Client struct {
	Address string
	// Token is sent unless it is empty.
	Token string
	// timeout replaces requestTimeout unless it is 0.
	timeout time.Duration
}

func get[Reply any](ctx context.Context, c Client, path string, query url.Values) (Reply, error) {
	return call[Reply](ctx, c, http.MethodGet, url.URL{Path: path, RawQuery: query.Encode()}, nil)
}

func call[Reply any](ctx context.Context, c Client, method string, target url.URL, body []byte) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.timeout, requestTimeout))
	defer cancel()
	target.Scheme, target.Host = "http", c.Address
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return reply, fmt.Errorf("--admin %q is not host:port", c.Address)
	}
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return reply, fmt.Errorf("%w at %s; give its admin address with --admin: %w", ErrUnreachable, c.Address, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		err = json.NewDecoder(response.Body).Decode(&reply)
	} else if refusal := new(failure); json.NewDecoder(response.Body).Decode(refusal) == nil {
		return reply, errors.New(refusal.Error)
	}
	if response.StatusCode != http.StatusOK || err != nil {
		return reply, fmt.Errorf("what answers at %s (%s) is not a proxy's admin server; check --admin", c.Address, response.Status)
	}
	return reply, nil
}
