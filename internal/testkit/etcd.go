package testkit

import (
	"os/exec"
	"testing"
)

// Etcd is an etcd server of one member.
type Etcd struct {
	*Process
	Addr  string
	flags []string
}

// StartEtcd serves clients by the scheme, which is http or https.
func StartEtcd(t testing.TB, scheme string, flags ...string) *Etcd {
	t.Helper()
	e := &Etcd{Addr: FreeAddress(t)}
	clients, peers := scheme+"://"+e.Addr, "http://"+FreeAddress(t)
	e.flags = append([]string{
		"--data-dir", t.TempDir(), "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default=" + peers,
		"--heartbeat-interval", "20", "--election-timeout", "100", "--logger", "zap", "--log-level", "error",
	}, flags...)
	e.Start(t)
	return e
}

// Start runs the server again after its end, with the data that it had.
func (e *Etcd) Start(t testing.TB) {
	t.Helper()
	e.Process = Start(t, exec.Command(Program(t, "etcd"), e.flags...))
	e.AwaitListening(t, e.Addr)
}
