package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"keyway/hotkey"
	"keyway/internal/control"
	"keyway/internal/control/state"
)

const (
	hotKeysPath    = "/api/v1/hotkeys"
	ownHotKeysPath = hotKeysPath + "/local"
	modePath       = hotKeysPath + "/mode"
	pinPath        = hotKeysPath + "/pin"
	unpinPath      = hotKeysPath + "/unpin"

	maxClientsShown = 4
)

func (s *Service) hotKeyRoutes(mux *http.ServeMux) {
	servePool(s, mux, ownHotKeysPath, s.ownHotKeys)
	serveFleet(s, mux, hotKeysPath, s.hotKeys)
	handle(mux, modePath, s.setMode)
	handle(mux, pinPath, s.pin)
	handle(mux, unpinPath, s.unpin)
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

// SetHotKeyMode switches the mode on every proxy of a pool.
func (c Client) SetHotKeyMode(ctx context.Context, request ModeRequest) (HotKeys, error) {
	return post[HotKeys](ctx, c, modePath, request)
}

// Pin has a key relieved whether or not it is hot.
func (c Client) Pin(ctx context.Context, request PinRequest) (HotKeys, error) {
	return post[HotKeys](ctx, c, pinPath, request)
}

// Unpin undoes Pin.
func (c Client) Unpin(ctx context.Context, request PinRequest) (HotKeys, error) {
	return post[HotKeys](ctx, c, unpinPath, request)
}

func (s *Service) ownHotKeys(pool *control.Pool) hotkey.Report {
	report, _ := s.Proxy.HotKeys(pool.Name()) // It is empty if a reload has just removed the pool.
	return report
}

func (s *Service) hotKeys(ctx context.Context, pool *control.Pool) HotKeys {
	all := HotKeys{Pool: pool.Name(), Report: hotkey.Report{Hot: []hotkey.Key{}, History: []hotkey.Key{}, Big: []hotkey.BigKey{}}}
	for _, a := range askFleet(ctx, s, pool, ownHotKeysPath, s.ownHotKeys) {
		if a.err != nil {
			all.Silent = append(all.Silent, fmt.Sprintf("proxy %s: %v", a.ID, a.err))
			continue
		}
		if all.Proxies++; a.ID == s.Control.ID() {
			all.Mode = a.reply.Mode
		}
		all.Unavailable = cmp.Or(all.Unavailable, a.reply.Unavailable)
		all.History, all.Big = append(all.History, a.reply.History...), append(all.Big, a.reply.Big...)
		for _, key := range a.reply.Hot {
			if index := slices.IndexFunc(all.Hot, func(other hotkey.Key) bool { return other.ID == key.ID }); index >= 0 {
				all.Hot[index] = sumOf(all.Hot[index], key)
			} else {
				all.Hot = append(all.Hot, key)
			}
		}
	}
	slices.SortStableFunc(all.Hot, func(a, b hotkey.Key) int { return cmp.Compare(b.Rate(), a.Rate()) })
	slices.SortStableFunc(all.History, func(a, b hotkey.Key) int { return b.Until.Compare(a.Until) })
	slices.SortFunc(all.Big, hotkey.BiggestFirst)
	seen := map[hotkey.ID]bool{}
	all.Big = slices.DeleteFunc(all.Big, func(key hotkey.BigKey) (again bool) {
		again, seen[key.ID] = seen[key.ID], true
		return again
	})
	return all
}

// sumOf joins two proxies' views of a key. The treatment is that of the busier.
func sumOf(a, b hotkey.Key) hotkey.Key {
	if a.Rate() < b.Rate() {
		a, b = b, a
	}
	weight := b.Rate() / max(a.Rate()+b.Rate(), 1)
	for i := range a.Clients {
		a.Clients[i].Share *= 1 - weight
	}
	for _, client := range b.Clients {
		index := slices.IndexFunc(a.Clients, func(other hotkey.Client) bool { return other.Name == client.Name })
		if index < 0 {
			index, a.Clients = len(a.Clients), append(a.Clients, hotkey.Client{Name: client.Name})
		}
		a.Clients[index].Share += client.Share * weight
	}
	slices.SortFunc(a.Clients, func(a, b hotkey.Client) int { return cmp.Compare(b.Share, a.Share) })
	a.Clients, a.Share = a.Clients[:min(len(a.Clients), maxClientsShown)], a.Share+(b.Share-a.Share)*weight
	a.Reads, a.ReadBytes = a.Reads+b.Reads, a.ReadBytes+b.ReadBytes
	a.Writes, a.WriteBytes = a.Writes+b.Writes, a.WriteBytes+b.WriteBytes
	a.ShardTime, a.PeakRate, a.Copies = a.ShardTime+b.ShardTime, a.PeakRate+b.PeakRate, a.Copies+b.Copies
	return a
}

func (s *Service) changeSwitches(ctx context.Context, name string, change func(*control.Pool, *state.Switches) error) (HotKeys, error) {
	pool, err := s.Control.Pool(name)
	if err == nil {
		err = pool.ChangeSwitches(ctx, func(switches *state.Switches) error { return change(pool, switches) })
	}
	if err != nil {
		return HotKeys{}, err
	}
	return s.hotKeys(ctx, pool), nil
}

var errOnlyDetected = errors.New("a twemproxy file only has hot keys detected; turn it into a native one with `keyway adopt`")

func (s *Service) setMode(ctx context.Context, request ModeRequest) (HotKeys, error) {
	return s.changeSwitches(ctx, request.Pool, func(pool *control.Pool, switches *state.Switches) error {
		if pool.Config().Twemproxy && request.Mode != nil && *request.Mode > hotkey.Detect {
			return errOnlyDetected
		}
		switches.HotKeyMode = request.Mode
		return nil
	})
}

func (s *Service) pin(ctx context.Context, request PinRequest) (HotKeys, error) {
	return s.changeSwitches(ctx, request.Pool, func(pool *control.Pool, switches *state.Switches) error {
		config := pool.Config()
		switch elsewhere := pool.Placement().Locate([]byte(request.Name)).Pool; {
		case config.Twemproxy:
			return errOnlyDetected
		case len(request.Name) > hotkey.MaxKeyBytes:
			return fmt.Errorf("only a key of up to %d bytes can be pinned", hotkey.MaxKeyBytes)
		case request.Database < 0 || request.Database > 0 && config.Database != 0:
			return fmt.Errorf("the pool has no database %d", request.Database)
		case elsewhere != "":
			return fmt.Errorf("a route sends this key to pool %q; pin it there", elsewhere)
		case config.HotKeys.Excludes(request.Name):
			return errors.New("the key has a prefix that hotkey.exclude lists")
		case slices.Contains(switches.PinnedKeys, request.ID):
		case len(switches.PinnedKeys) == hotkey.MaxHotKeys:
			return fmt.Errorf("%d keys are pinned, which is the limit", hotkey.MaxHotKeys)
		default:
			switches.PinnedKeys = append(slices.Clone(switches.PinnedKeys), request.ID)
		}
		return nil
	})
}

func (s *Service) unpin(ctx context.Context, request PinRequest) (HotKeys, error) {
	return s.changeSwitches(ctx, request.Pool, func(_ *control.Pool, switches *state.Switches) error {
		index := slices.Index(switches.PinnedKeys, request.ID)
		if index < 0 {
			return fmt.Errorf(`"%v" is not pinned in database %d`, request.Name, request.Database)
		}
		switches.PinnedKeys = slices.Delete(slices.Clone(switches.PinnedKeys), index, index+1)
		return nil
	})
}
