package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"keyway/hotkey"
	"keyway/internal/control"
)

const (
	hotKeysPath    = "/api/v1/hotkeys"
	ownHotKeysPath = hotKeysPath + "/local"
)

func (s *Service) hotKeyRoutes(mux *http.ServeMux) {
	servePool(s, mux, ownHotKeysPath, s.ownHotKeys)
	serveFleet(s, mux, hotKeysPath, s.hotKeys)
	SetHotKeyModeRoute.handle(mux, func(ctx context.Context, r ModeRequest) (HotKeys, error) {
		return changeThenShow(ctx, s, r.Pool, s.hotKeys, func(pool *control.Pool) error { return pool.Switches.SetHotKeyMode(ctx, r.Mode) })
	})
	PinRoute.handle(mux, func(ctx context.Context, r PinRequest) (HotKeys, error) {
		return changeThenShow(ctx, s, r.Pool, s.hotKeys, func(pool *control.Pool) error { return pool.Switches.Pin(ctx, r.ID) })
	})
	UnpinRoute.handle(mux, func(ctx context.Context, r PinRequest) (HotKeys, error) {
		return changeThenShow(ctx, s, r.Pool, s.hotKeys, func(pool *control.Pool) error { return pool.Switches.Unpin(ctx, r.ID) })
	})
}

// HotKeys describes a pool's hot keys, with the loads summed over its proxies.
type HotKeys struct {
	Pool string `json:"pool"`
	hotkey.Report
	// Proxies have answered; Silent says why the others have not.
	Proxies int      `json:"proxies"`
	Silent  []string `json:"silent,omitempty"`
}

// ModeRequest switches a pool's mode. Without one, the config's applies again.
type ModeRequest struct {
	Pool string       `json:"pool"`
	Mode *hotkey.Mode `json:"mode"`
}

// PinRequest names a key to pin or unpin.
type PinRequest struct {
	Pool string `json:"pool"`
	hotkey.ID
}

// HotKeys describes a pool's hot keys. pool may be empty if the proxy has only one.
func (c Client) HotKeys(ctx context.Context, pool string) (HotKeys, error) {
	return get[HotKeys](ctx, c, hotKeysPath, url.Values{"pool": {pool}})
}

func (s *Service) ownHotKeys(pool *control.Pool) hotkey.Report {
	report, _ := s.Proxy.HotKeys(pool.Name()) // It is empty if a reload has just removed the pool.
	return report
}

func (s *Service) hotKeys(ctx context.Context, pool *control.Pool) HotKeys {
	all := HotKeys{Pool: pool.Name()}
	var reports []hotkey.Report
	var mode hotkey.Mode
	for _, a := range askFleet(ctx, s, pool, ownHotKeysPath, s.ownHotKeys) {
		if a.err != nil {
			all.Silent = append(all.Silent, fmt.Sprintf("proxy %s: %v", a.ID, a.err))
			continue
		}
		if all.Proxies++; a.ID == s.Control.ID() {
			mode = a.reply.Mode
		}
		reports = append(reports, a.reply)
	}
	all.Report = hotkey.Merge(reports)
	all.Mode = mode
	return all
}
