package admin

import (
	"context"
	"net/http"
	"net/url"
)

const locatePath = "/api/v1/locate"

// Location says where a key lives, and why.
type Location struct {
	Key     string `json:"key"`
	Pool    string `json:"pool"`
	Shard   string `json:"shard"`
	Address string `json:"address"`
	// Partition is -1 if a route pins the key to its shard.
	Partition int `json:"partition"`
	// Route is the last prefix that matched, and Hashed the part of the key that decided.
	Route  string `json:"route,omitempty"`
	Hashed string `json:"hashed"`
}

// Locate finds a key. pool may be empty if the proxy has only one.
func (c Client) Locate(ctx context.Context, pool, key string) (Location, error) {
	return get[Location](ctx, c, locatePath, url.Values{"pool": {pool}, "key": {key}})
}

func (s *Service) serveLocation(w http.ResponseWriter, r *http.Request) {
	if !r.URL.Query().Has("key") {
		respond(w, http.StatusBadRequest, failure{"the parameter key is missing"})
		return
	}
	location := Location{Key: r.FormValue("key"), Pool: r.FormValue("pool")}
	for location.Shard == "" {
		pool, err := s.Control.Pool(location.Pool)
		if err != nil {
			respond(w, http.StatusNotFound, failure{err.Error()})
			return
		}
		config, record := pool.Served()
		found := record.Placement.Locate([]byte(location.Key))
		if found.Route != "" {
			location.Route = found.Route
		}
		location.Pool, location.Shard, location.Partition, location.Hashed = found.Pool, found.Shard, found.Partition, string(found.Hashed)
		for _, shard := range config.Shards {
			if shard.Name == found.Shard {
				location.Pool, location.Address = config.Name, shard.Primary.String()
			}
		}
	}
	respond(w, http.StatusOK, location)
}
