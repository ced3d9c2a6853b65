package roles

import (
	"time"

	"keyway/internal/control/failover"
	"keyway/internal/redis/resp"
)

// guardInterval is far below a second, the shortest delay that Redis can put before a copy.
const guardInterval = 20 * time.Millisecond

// guardReplicas keeps the replicas from copying a restarted primary, which would erase the writes that
// it has lost, and reports whether that must go on. A failover detaches them, but it may have to wait
// for a stalled replica, for other proxies or for etcd. This needs none of them: it changes no role, and
// only closes the replicas' connections, so that the primary's delay before a copy never runs out.
func (m *monitor) guardReplicas(primary *resp.Client, report failover.Report) (guarding bool, err error) {
	view := m.view()
	if view.Addresses[m.primary.Name] != m.primary.Address || failover.Diagnose(view.Groups[m.primary.Name], report) != failover.Restarted {
		return false, nil
	}
	_ = primary.SetDeadline(time.Now().Add(m.longestSilence())) // The write reports a closed connection.
	stats, err := primary.Do("INFO", "commandstats")
	// Whoever judges the primary gives it a role, and a proxy that is cut off from etcd sees only that.
	if _, judged := resp.InfoFields(stats.String())["cmdstat_replicaof"]; err == nil && !judged {
		_, err = primary.Do("CLIENT", "KILL", "TYPE", "replica")
		guarding = err == nil
	}
	if resp.IsRefusal(err) { // The probe can go on.
		return false, nil
	}
	return guarding, err
}
