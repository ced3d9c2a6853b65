package access

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"time"
)

const (
	// maxChallenges allows for an upgrade, which may put a new process behind the address between two requests.
	maxChallenges   = 2
	maxRefusalBytes = 1 << 20
)

// ErrUnreachable is in the errors of requests that got no answer.
var ErrUnreachable = errors.New("no proxy answers")

// Refusal is the body of an API error.
type Refusal struct {
	Reason string `json:"error"`
}

func (r Refusal) Error() string { return r.Reason }

// Client calls one admin server. If that asks for the token which it has made, and this process
// may read its file, the client proves that by itself.
type Client struct {
	Address string
	// Token is sent unless it is empty.
	Token string
	// TLS is from [NewTransport], or nil for plain HTTP.
	TLS *http.Transport
	// Timeout, unless it is 0, replaces the default of whoever sends through the client.
	Timeout time.Duration
	// key is set for a proxy that calls a peer.
	key ed25519.PrivateKey
}

// NewTransport keeps connections that are made with these settings.
func NewTransport(config *tls.Config) *http.Transport {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, transport.ForceAttemptHTTP2 = config, false
	return transport
}

// URL completes a path and a query.
func (c Client) URL(target url.URL) string {
	if target.Scheme, target.Host = "http", c.Address; c.TLS != nil {
		target.Scheme = "https"
	}
	return target.String()
}

// Call sends a request, and decodes the JSON of its reply. The server's own error is a [Refusal].
func (c Client) Call(ctx context.Context, method string, target url.URL, body []byte, reply any) error {
	response, _, err := c.send(ctx, method, target, http.Header{}, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK || json.NewDecoder(response.Body).Decode(reply) != nil {
		return c.failure(response)
	}
	return nil
}

// Upgrade opens a lasting connection that speaks another protocol. ctx bounds only the opening.
func (c Client) Upgrade(ctx context.Context, target url.URL, protocol string) (net.Conn, error) {
	response, conn, err := c.send(ctx, http.MethodGet, target, http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol}}, nil)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusSwitchingProtocols {
		defer response.Body.Close()
		return nil, c.failure(response)
	}
	return upgraded{conn, response.Body}, nil
}

// upgraded reads through the response, which may have buffered the first bytes.
type upgraded struct {
	net.Conn
	body io.Reader
}

func (u upgraded) Read(p []byte) (int, error) { return u.body.Read(p) }

// send repeats a request with a proof if it is challenged. A challenged request has had no effect.
func (c Client) send(ctx context.Context, method string, target url.URL, header http.Header, body []byte) (response *http.Response, conn net.Conn, err error) {
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { conn = got.Conn }})
	if c.Token != "" {
		header.Set("Authorization", bearerScheme+" "+c.Token)
	}
	for challenges := 0; ; challenges++ {
		request, err := http.NewRequestWithContext(ctx, method, c.URL(target), bytes.NewReader(body))
		if err != nil {
			return nil, nil, fmt.Errorf("--admin %q is not host:port", c.Address)
		}
		request.Header = header.Clone()
		// A transport follows no redirect, which could lead a credential elsewhere.
		if response, err = cmp.Or(c.TLS, http.DefaultTransport.(*http.Transport)).RoundTrip(request); err != nil {
			return nil, nil, c.explain(err)
		}
		proof := c.prove(response.Header, conn)
		if proof == "" || proof == header.Get("Authorization") || challenges == maxChallenges {
			return response, conn, nil
		}
		_, _ = io.CopyN(io.Discard, response.Body, maxRefusalBytes) // That only keeps the connection.
		response.Body.Close()
		header.Set("Authorization", proof)
	}
}

// prove answers a response's challenge, if it has one and the client can.
func (c Client) prove(header http.Header, conn net.Conn) (authorization string) {
	challenge := header.Get(challengeHeader)
	if challenge == "" {
		return ""
	}
	if c.key != nil {
		return peerScheme + " " + peerProof(c.key, challenge, c.Address)
	}
	path, _ := url.PathUnescape(header.Get(tokenFileHeader)) // No file has an empty path.
	token, _, err := readToken(path)
	if err != nil {
		return "" // The refusal says what to do.
	}
	return fileScheme + " " + fileProof(token, challenge, endpoint(conn.RemoteAddr()))
}

// explain tells a server that is there, but with which TLS fails, from none.
func (c Client) explain(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	alert, _ := errors.AsType[*net.OpError](err)
	switch {
	case untrusted:
		return fmt.Errorf("the admin server at %s is not trusted; a subcommand takes its authority with --admin-cacert, and a proxy with admin_tls: %w", c.Address, err)
	case plain:
		return fmt.Errorf("the admin server at %s has no TLS", c.Address)
	case alert != nil && alert.Op == "remote error":
		return fmt.Errorf("the admin server at %s refuses the connection; a subcommand shows a certificate with --admin-cert and --admin-key: %w", c.Address, err)
	}
	return fmt.Errorf("%w at %s; give its admin address with --admin: %w", ErrUnreachable, c.Address, err)
}

func (c Client) failure(response *http.Response) error {
	var refusal Refusal
	if json.NewDecoder(io.LimitReader(response.Body, maxRefusalBytes)).Decode(&refusal) == nil && refusal.Reason != "" {
		return refusal
	}
	return fmt.Errorf("what answers at %s (%s) is not a proxy's admin server; check --admin, which starts with https:// for one with TLS", c.Address, response.Status)
}
