package state

import (
	"context"
	"os"
	"slices"
	"strings"

	"keyway/internal/base/durable"
	"keyway/internal/base/smallfile"
)

// maxPeerKeys bounds the keys that are remembered of a pool's present and former members.
const maxPeerKeys = 1024

// IsPeer reports whether a public key is that of a member, or lately was. Proxies need each
// other most when etcd is away, and then one may have lost its lease, or this one have restarted.
func (p *Pool) IsPeer(key string) bool {
	view, _ := p.View()
	return key != "" && (slices.Contains(view.peerKeys, key) || slices.ContainsFunc(view.Members, func(m Member) bool { return m.Key == key }))
}

// peerKeysHeader is the first line of a file that then has a key on each, the latest last.
const peerKeysHeader = "version 1\n"

func (p *Pool) peerKeysPath() string { return strings.TrimSuffix(p.path, recordSuffix) + ".peers" }

func (p *Pool) readPeerKeys() []string {
	content, _ := smallfile.Read(p.peerKeysPath(), smallfile.SettingsMB) // Without it, etcd names the members soon enough.
	if keys, known := strings.CutPrefix(string(content), peerKeysHeader); known {
		return strings.Fields(keys)
	}
	return nil
}

func (v View) hasNewPeer() bool {
	return slices.ContainsFunc(v.Members, func(m Member) bool { return m.Key != "" && !slices.Contains(v.peerKeys, m.Key) })
}

// keepPeerKeys remembers every member's key until ctx ends.
func (k *etcdStorage) keepPeerKeys(ctx context.Context) {
	for ctx.Err() == nil {
		view, err := k.pool.Await(ctx, View.hasNewPeer)
		if err != nil {
			return
		}
		var present []string
		for _, member := range view.Members {
			if member.Key != "" {
				present = append(present, member.Key)
			}
		}
		former := slices.DeleteFunc(slices.Clone(view.peerKeys), func(key string) bool { return slices.Contains(present, key) })
		keys := slices.Concat(lastOf(former, max(0, maxPeerKeys-len(present))), present)
		k.pool.publish(func(view *View) { view.peerKeys = keys })
		if err := k.pool.store.savePeerKeys(keys, k.pool.peerKeysPath()); err != nil {
			k.logger.Error("cannot keep the other proxies' keys for a start without etcd", "error", err)
		}
	}
}

func (s *Store) savePeerKeys(keys []string, path string) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.suspended { // The successor keeps them.
		return nil
	}
	draft, err := os.Create(path + ".new")
	if err != nil {
		return err
	}
	return durable.Replace(draft, path, []byte(peerKeysHeader+strings.Join(keys, "\n")+"\n"))
}
