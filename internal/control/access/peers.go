package access

import (
	"crypto/ed25519"
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"

	"keyway/conf"
	"keyway/internal/base/durable"
	"keyway/internal/control/state"
)

const keyFileName = "peer-key"

// Peers is how a proxy reaches the admin servers of the others. It is safe for concurrent use.
type Peers struct {
	// key never leaves the process and its data folder.
	key      ed25519.PrivateKey
	settings atomic.Pointer[peerSettings]
}

type peerSettings struct {
	token string
	tls   *http.Transport
}

// NewPeers makes the proxy's key.
func NewPeers(config *conf.Config) *Peers {
	p := new(Peers)
	_, p.key, _ = ed25519.GenerateKey(nil) // The system's randomness does not fail.
	p.Reload(config)
	return p
}

// KeepKey replaces the key by the data folder's, or stores it there. The others then still know a proxy that
// restarts while etcd is away. Call it before the key is used, with the folder locked.
func (p *Peers) KeepKey(dataDir string) error {
	path := filepath.Join(dataDir, keyFileName)
	if file, err := os.Lstat(path); err == nil && file.Mode().IsRegular() && isPrivate(file) && file.Size() == ed25519.SeedSize {
		if seed, _ := os.ReadFile(path); len(seed) == ed25519.SeedSize {
			p.key = ed25519.NewKeyFromSeed(seed)
			return nil
		}
	}
	draft, err := os.CreateTemp(dataDir, keyFileName+"-*") // Its mode is 0600.
	if err != nil {
		return err
	}
	return durable.Replace(draft, path, p.key.Seed())
}

// Reload has new connections use a config's certificates.
func (p *Peers) Reload(config *conf.Config) {
	var dialing *tls.Config // Without admin_tls, the system's authorities vouch for a peer that has it.
	if config.AdminTLS != nil {
		dialing = config.AdminTLS.Client
	}
	if former := p.settings.Swap(&peerSettings{config.AdminToken, NewTransport(dialing)}); former != nil {
		former.tls.CloseIdleConnections()
	}
}

// Key is the public key by which the others know this proxy, for [state.Member.Key].
func (p *Peers) Key() string { return publicKey(p.key) }

// Client calls a member, whose admin server must be on.
func (p *Peers) Client(member state.Member) Client {
	client, settings := Client{Address: member.Admin, key: p.key}, p.settings.Load()
	if member.AdminTLS {
		client.TLS = settings.tls
	}
	if member.Key == "" { // Its release knows no proofs.
		client.Token = settings.token
	}
	return client
}
