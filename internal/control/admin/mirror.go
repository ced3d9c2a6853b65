package admin

import (
	"context"
	"net/http"
	"net/url"

	"keyway/proxy"
)

const mirrorPath = "/api/v1/mirror"

// Mirror describes what one proxy has mirrored of a pool.
type Mirror struct {
	Pool string `json:"pool"`
	proxy.MirrorReport
}

// Mirror describes a pool's mirror. pool may be empty if only one has a mirror.
func (c Client) Mirror(ctx context.Context, pool string) (Mirror, error) {
	return get[Mirror](ctx, c, mirrorPath, url.Values{"pool": {pool}})
}

func (s *Service) mirrorRoutes(mux *http.ServeMux) {
	handleGet(mux, mirrorPath, func(r *http.Request) (Mirror, error) { return s.mirror(r.FormValue("pool")) })
}

func (s *Service) mirror(name string) (Mirror, error) {
	var mirrored []string
	for _, pool := range s.Control.Pools() {
		if report, err := s.Proxy.Mirror(pool.Name()); err == nil && report.Pool != "" {
			mirrored = append(mirrored, pool.Name())
		}
	}
	if name == "" && len(mirrored) == 1 {
		name = mirrored[0]
	}
	pool, err := s.Control.Pool(name)
	if err != nil {
		return Mirror{}, err
	}
	report, err := s.Proxy.Mirror(pool.Name())
	return Mirror{pool.Name(), report}, err
}
