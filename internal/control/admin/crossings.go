package admin

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"keyway/hotkey"
	"keyway/internal/control"
	"keyway/proxy"
)

const (
	crossingsPath    = "/api/v1/crossings"
	ownCrossingsPath = crossingsPath + "/local"
	maxCrossings     = 50
)

func (s *Service) crossingRoutes(mux *http.ServeMux) {
	servePool(s, mux, ownCrossingsPath, s.ownCrossings)
	serveFleet(s, mux, crossingsPath, s.crossings)
}

// Crossings are the scripts and transactions that have crossed shards most in the last minute, over all of a pool's proxies.
type Crossings struct {
	Pool      string     `json:"pool"`
	Crossings []Crossing `json:"crossings"`
	// Silent says why some proxies have not answered.
	Silent []string `json:"silent,omitempty"`
}

// Crossing is one kind of them.
type Crossing struct {
	Name      hotkey.Name `json:"name"`
	PerSecond float64     `json:"per_second"`
	// Seconds is the mean time from a request's arrival to its reply.
	Seconds   float64 `json:"seconds"`
	TopClient string  `json:"top_client"`
	// Pin is the command that would keep its keys on one shard, by a route for Prefix. Both are empty if none would.
	Prefix hotkey.Name `json:"prefix,omitempty"`
	Pin    string      `json:"pin,omitempty"`
}

// Crossings lists a pool's. pool may be empty if the proxy has only one.
func (c Client) Crossings(ctx context.Context, pool string) (Crossings, error) {
	return get[Crossings](ctx, c, crossingsPath, url.Values{"pool": {pool}})
}

func (s *Service) ownCrossings(pool *control.Pool) []proxy.Crossing {
	own, _ := s.Proxy.Crossings(pool.Name()) // It is empty if a reload has just removed the pool.
	return own
}

func (s *Service) crossings(ctx context.Context, pool *control.Pool) Crossings {
	list := Crossings{Pool: pool.Name(), Crossings: []Crossing{}}
	var all []proxy.Crossing
	for _, a := range askFleet(ctx, s, pool, ownCrossingsPath, s.ownCrossings) {
		if all = append(all, a.reply...); a.err != nil {
			list.Silent = append(list.Silent, fmt.Sprintf("proxy %s: %v", a.ID, a.err))
		}
	}
	all = proxy.MergeCrossings(all)
	for _, each := range all[:min(len(all), maxCrossings)] {
		shown := Crossing{Name: each.Name, PerSecond: each.PerSecond, Seconds: each.Mean.Seconds()}
		for _, client := range slices.Sorted(maps.Keys(each.Clients)) {
			if each.Clients[client] > each.Clients[shown.TopClient] {
				shown.TopClient = client
			}
		}
		shown.Prefix, shown.Pin = s.pinCommand(pool, widestPrefix(each.Prefix, all))
		list.Crossings = append(list.Crossings, shown)
	}
	return list
}

// widestPrefix avoids a route within another, which would part the keys of the outer one.
func widestPrefix(prefix hotkey.Name, all []proxy.Crossing) hotkey.Name {
	for _, other := range all {
		if other.Prefix != "" && strings.HasPrefix(string(prefix), string(other.Prefix)) {
			prefix = other.Prefix
		}
	}
	return prefix
}

var plainWord = regexp.MustCompile(`^\w[\w:./-]*$`)

// pinCommand returns nothing for a prefix that has a route already, or a route within it.
func (s *Service) pinCommand(pool *control.Pool, prefix hotkey.Name) (hotkey.Name, string) {
	placement := pool.Placement()
	place := placement.Locate([]byte(prefix))
	for _, route := range placement.Spec().Routes {
		if strings.HasPrefix(route.Prefix, string(prefix)) {
			return "", ""
		}
	}
	if prefix == "" || place.Route != "" {
		return "", ""
	}
	command := "keyway route add "
	if len(s.Control.Pools()) > 1 {
		command += "--pool " + shellWord(pool.Name()) + " "
	}
	if !plainWord.MatchString(string(prefix)) {
		command += "--escaped -- "
	}
	return prefix, command + shellWord(prefix.String()) + " " + shellWord(place.Shard)
}

func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
