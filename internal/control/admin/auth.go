package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"strings"
)

// authorize lets a request through if it has the token, or while there is none, if it comes
// from this machine and is meant for it.
func (s *Service) authorize(next http.Handler) http.Handler {
	// A web page that the operator has open must not be able to change anything.
	next = http.NewCrossOriginProtection().Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		given, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		switch token := s.Token(); {
		case token != "" && !sameSecret(given, token):
			w.Header().Set("WWW-Authenticate", "Bearer")
			respond(w, http.StatusUnauthorized, failure{"the admin token is missing or wrong; subcommands take it from KEYWAY_ADMIN_TOKEN"})
		case token == "" && !isLoopback(r.RemoteAddr):
			respond(w, http.StatusForbidden, failure{"without admin_token the proxy answers only on loopback; set one in its config, or in KEYWAY_ADMIN_TOKEN"})
		case token == "" && !namesThisMachine(r.Host):
			respond(w, http.StatusForbidden, failure{"without admin_token the proxy must be addressed as localhost or by its IP address"})
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// sameSecret compares digests, so that the time taken does not tell the length either.
func sameSecret(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}

func isLoopback(peer string) bool {
	address, err := netip.ParseAddrPort(peer)
	return err == nil && address.Addr().Unmap().IsLoopback()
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
