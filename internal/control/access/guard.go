package access

import (
	"crypto/rand"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"keyway/conf"
	"keyway/internal/base/certs"
)

// Guard tells who has sent a request to an admin server. It is safe for concurrent use.
type Guard struct {
	advertised, challenge string
	logger                *slog.Logger
	tokens                atomic.Pointer[tokens]
	certificates          certs.Holder
}

// tokens are what a config asks of operators.
type tokens struct {
	// token is empty if none is needed. Unless it is admin_token, it was made, and is kept in file.
	token, file string
	configured  bool
}

// Caller is what a request has shown of its sender.
type Caller struct {
	// Operator may do everything.
	Operator bool
	// Local is a user of this machine while no admin_token is set, who may see whatever shows no keys.
	Local bool
	// Key is the public key that it has signed with, if any. The pool's members say whether that is a peer's.
	Key string
}

// NewGuard guards the admin server that other proxies reach at advertised.
func NewGuard(config *conf.Config, advertised string, logger *slog.Logger) *Guard {
	g := &Guard{advertised: advertised, challenge: rand.Text(), logger: logger}
	g.Reload(config)
	return g
}

// Reload puts a config's token and certificates in force. It makes a token if a pool calls for one.
func (g *Guard) Reload(config *conf.Config) {
	next := tokens{token: config.AdminToken, configured: config.AdminToken != ""}
	if !next.configured && slices.ContainsFunc(config.Pools, conf.Pool.HasLogin) {
		next.token, next.file = keepToken(config.DataDir, g.logger)
	}
	g.tokens.Store(&next)
	if config.AdminTLS != nil {
		g.certificates.Replace(config.AdminTLS.Server)
	}
}

// Secure adds TLS to the server's listener, if the config has it.
func (g *Guard) Secure(listener net.Listener) net.Listener {
	if g.certificates.Current() == nil {
		return listener
	}
	return tls.NewListener(listener, g.certificates.ForListener())
}

// Identify checks a request's credentials. Wrong ones count as none.
func (g *Guard) Identify(r *http.Request) (caller Caller) {
	t := g.tokens.Load()
	caller.Local = !t.configured && remoteIP(r).IsLoopback() && namesThisMachine(r.Host)
	switch scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " "); {
	case scheme == peerScheme:
		caller.Key = signerOf(given, g.challenge, g.advertised)
	case t.token == "":
	case scheme == fileScheme:
		caller.Operator = !t.configured && sameSecret(given, fileProof(t.token, g.challenge, localEndpoint(r)))
	case scheme == bearerScheme:
		caller.Operator = sameSecret(given, t.token) || sameSecret(given, g.ConsoleToken())
	}
	caller.Operator = caller.Operator || caller.Local && t.token == ""
	return caller
}

// ConsoleToken stands for the token until that changes or the process ends, so that a link in a
// browser's history goes stale. It is empty if no token is needed.
func (g *Guard) ConsoleToken() string {
	if token := g.tokens.Load().token; token != "" {
		return mac(token, "console", g.challenge)
	}
	return ""
}

// Challenge sets the headers of a refusal, and returns its status and its reason.
func (g *Guard) Challenge(header http.Header, r *http.Request) (status int, reason string) {
	header.Set(challengeHeader, g.challenge)
	t, from := g.tokens.Load(), remoteIP(r)
	switch {
	case strings.HasPrefix(r.Header.Get("Authorization"), peerScheme):
		return http.StatusForbidden, "it has not seen this proxy among the pool's members in etcd, or advertises another address"
	case t.token == "" && !from.IsLoopback():
		return http.StatusForbidden, "without admin_token the proxy answers only on loopback; set one in its config, or in KEYWAY_ADMIN_TOKEN"
	case t.token == "" && !namesThisMachine(r.Host):
		return http.StatusForbidden, "without admin_token the proxy must be addressed as localhost or by its IP address"
	case t.token == "":
		return http.StatusForbidden, "this route is for the pool's other proxies"
	}
	header.Set("WWW-Authenticate", bearerScheme)
	switch {
	case t.configured:
		return http.StatusUnauthorized, "the admin token is missing or wrong; subcommands take it from KEYWAY_ADMIN_TOKEN"
	case t.file == "":
		return http.StatusUnauthorized, "a pool has a password, so this needs an admin token, and the proxy could not store one; set admin_token"
	}
	place := tokenFileName + " in the proxy's data folder"
	if from.IsLoopback() || from == localEndpoint(r).Addr() { // Other machines have no use for the path.
		place = t.file
		header.Set(tokenFileHeader, url.PathEscape(t.file))
	}
	return http.StatusUnauthorized, "a pool has a password, so this needs the admin token; run the subcommand as the proxy's user or root, " +
		"or set KEYWAY_ADMIN_TOKEN to the content of " + place
}

func remoteIP(r *http.Request) netip.Addr {
	address, _ := netip.ParseAddrPort(r.RemoteAddr) // The zero value is nobody's.
	return address.Addr().Unmap()
}

func localEndpoint(r *http.Request) netip.AddrPort {
	address, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return endpoint(address)
}

// namesThisMachine keeps out a page whose own name has been made to resolve to loopback,
// which a browser takes for the same origin.
func namesThisMachine(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	_, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return err == nil || strings.EqualFold(host, "localhost")
}
