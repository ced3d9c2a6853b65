package admin

import (
	"fmt"
	"net/http"
	"time"

	"keyway/internal/control"
)

// servePeer turns a request into the lasting connection that carries a pool's claims.
func (s *Service) servePeer(w http.ResponseWriter, r *http.Request) {
	pool, err := s.Control.Pool(r.FormValue("pool"))
	if err != nil || pool.Claimant() == nil {
		refuse(w, http.StatusNotFound, "it makes no claims in that pool")
		return
	}
	if r.Header.Get("Upgrade") != control.PeersProtocol {
		refuse(w, http.StatusUpgradeRequired, "it speaks "+control.PeersProtocol)
		return
	}
	// The caller sends nothing before the answer, so nothing is left in the buffer.
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		refuse(w, http.StatusUpgradeRequired, "it upgrades only HTTP/1.1")
		return
	}
	_ = conn.SetDeadline(time.Time{}) // A broken connection fails the greeting.
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", control.PeersProtocol)
	pool.Claimant().Accept(conn)
}
