package rig

import (
	"context"
	"errors"
	"path/filepath"
)

// StartEtcd runs a cluster of one member, on both cores.
func (r *Rig) StartEtcd(ctx context.Context) (*Server, error) {
	port, err := FreePort()
	peerPort, peerErr := FreePort()
	if err := errors.Join(err, peerErr); err != nil {
		return nil, err
	}
	clients, peers := "http://127.0.0.1:"+port, "http://127.0.0.1:"+peerPort
	return r.StartOnBothCores(ctx, port,
		"etcd", "--data-dir", filepath.Join(r.Dir, port+".etcd"), "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers)
}
