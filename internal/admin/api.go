package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"keyway/internal/control"
)

const maxRequestBytes = 4 << 20

// failure is the body of an API error.
type failure struct {
	Error string `json:"error"`
}

func respond[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the caller has gone.
}

// handle serves POSTs of a JSON request, which [post] sends. An error is a refusal.
func handle[Request, Reply any](mux *http.ServeMux, path string, serve func(context.Context, Request) (Reply, error)) {
	mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&request); err != nil {
			if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
				err = fmt.Errorf("it may have at most %d MB", maxRequestBytes>>20)
			}
			respond(w, http.StatusBadRequest, failure{"the request's body: " + err.Error()})
			return
		}
		reply, err := serve(r.Context(), request)
		if err != nil {
			respond(w, http.StatusConflict, failure{err.Error()})
			return
		}
		respond(w, http.StatusOK, reply)
	})
}

// handleGet serves GETs, which [get] sends. An error means that what was asked for is not there.
func handleGet[Reply any](mux *http.ServeMux, path string, serve func(*http.Request) (Reply, error)) {
	mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
		reply, err := serve(r)
		if err != nil {
			respond(w, http.StatusNotFound, failure{err.Error()})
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
