package admin

import (
	"context"
	"encoding/json"
	"net/http"

	"keyway/internal/control"
	"keyway/internal/control/access"
)

const maxRequestBytes = 4 << 20

func refuse(w http.ResponseWriter, status int, reason string) {
	respond(w, status, access.Refusal{Reason: reason})
}

func respond[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the caller has gone.
}

// handleGet serves GETs, which [get] sends. An error means that what was asked for is not there.
func handleGet[Reply any](mux *http.ServeMux, path string, serve func(*http.Request) (Reply, error)) {
	mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
		reply, err := serve(r)
		if err != nil {
			refuse(w, http.StatusNotFound, err.Error())
			return
		}
		respond(w, http.StatusOK, reply)
	})
}

// servePool answers GETs with what this proxy alone knows about a pool.
func servePool[Reply any](s *Service, mux *http.ServeMux, path string, describe func(*control.Pool) Reply) {
	serveFleet(s, mux, path, func(_ context.Context, pool *control.Pool) Reply { return describe(pool) })
}

// serveFleet answers GETs about a pool, for which describe may ask the other proxies.
func serveFleet[Reply any](s *Service, mux *http.ServeMux, path string, describe func(context.Context, *control.Pool) Reply) {
	handleGet(mux, path, func(r *http.Request) (reply Reply, err error) {
		pool, err := s.Control.Pool(r.FormValue("pool"))
		if err != nil {
			return reply, err
		}
		return describe(r.Context(), pool), nil
	})
}

// changeThenShow changes the pool with a name, and describes it afterwards.
func changeThenShow[Reply any](ctx context.Context, s *Service, name string, show func(context.Context, *control.Pool) Reply, change func(*control.Pool) error) (reply Reply, err error) {
	pool, err := s.Control.Pool(name)
	if err == nil {
		err = change(pool)
	}
	if err != nil {
		return reply, err
	}
	return show(ctx, pool), nil
}
