package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"

	"keyway/internal/control"
	"keyway/internal/control/access"
)

// audience is whom a route serves beside operators.
type audience struct {
	// local users may ask, since the reply shows no key and no value.
	local bool
	// peersOf returns the pool whose other proxies may send this request, if any may.
	peersOf func(*http.Request) (pool string, ok bool)
	// onlyPeers keeps out even operators, and so makes every caller show its key.
	onlyPeers bool
}

// audiences lists the exceptions. Any other route is for operators alone: it changes something, or
// it may show keys or values, as do a job's error, a limit's rule and the arguments in a stack dump.
var audiences = map[string]audience{
	metricsPath:      {local: true}, // They leave out the series that name keys.
	statusPath:       {local: true},
	locatePath:       {local: true},
	poolsPath:        {local: true},
	historyPath:      {local: true},
	partitionsPath:   {local: true},
	clientsPath:      {local: true},
	trafficPath:      {local: true, peersOf: poolInQuery},
	loadPath:         {local: true, peersOf: poolInQuery},
	advicePath:       {peersOf: poolInQuery},
	ownHotKeysPath:   {peersOf: poolInQuery},
	ownCrossingsPath: {peersOf: poolInQuery},
	ownLimitsPath:    {peersOf: poolInQuery},

	control.BalanceLoadPath: {peersOf: poolInQuery},

	control.PeersPath: {peersOf: poolInQuery, onlyPeers: true},
	MoveRoute.path:    {peersOf: poolInBody(func(r MoveRequest) (string, bool) { return r.Pool, r.Forwarded && r.DryRun })},
	PromoteRoute.path: {peersOf: poolInBody(func(r PromoteRequest) (string, bool) { return r.Pool, r.FromPeer })},
	compareRoute.path: {peersOf: poolInBody(func(r compareRequest) (string, bool) { return r.Pool, true }), onlyPeers: true},
}

func poolInQuery(r *http.Request) (string, bool) { return r.URL.Query().Get("pool"), true }

// poolInBody leaves the body for the handler to read again.
func poolInBody[Request any](judge func(Request) (string, bool)) func(*http.Request) (string, bool) {
	return func(r *http.Request) (string, bool) {
		var request Request
		body, err := io.ReadAll(io.LimitReader(r.Body, maxRequestBytes))
		if err != nil || json.Unmarshal(body, &request) != nil {
			return "", false
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		return judge(request)
	}
}

type callerKey struct{}

// callerOf tells a handler who has been let through.
func callerOf(ctx context.Context) access.Caller {
	caller, _ := ctx.Value(callerKey{}).(access.Caller)
	return caller
}

func (s *Service) authorize(next http.Handler) http.Handler {
	// A web page that the operator has open must not be able to change anything.
	next = http.NewCrossOriginProtection().Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, route := s.Guard.Identify(r), audiences[r.URL.Path]
		if caller.Operator && !route.onlyPeers || caller.Local && route.local || s.isFromPeer(r, caller, route) {
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)))
			return
		}
		status, reason := s.Guard.Challenge(w.Header(), r)
		refuse(w, status, reason)
	})
}

func (s *Service) isFromPeer(r *http.Request, caller access.Caller, route audience) bool {
	if route.peersOf == nil || caller.Key == "" {
		return false
	}
	name, ok := route.peersOf(r)
	pool, err := s.Control.Pool(name)
	return ok && err == nil && pool.IsPeer(caller.Key)
}
