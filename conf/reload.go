package conf

import (
	"fmt"
	"reflect"
)

// fixed is a setting, or several, that a running proxy cannot change.
type fixed struct {
	names string
	same  bool
}

func same[T any](a, b T) bool { return reflect.DeepEqual(a, b) }

func firstChanged(settings ...fixed) error {
	for _, setting := range settings {
		if !setting.same {
			return fmt.Errorf("a change of %s takes `keyway upgrade` or a restart", setting.names)
		}
	}
	return nil
}

// CheckReload says why a proxy that runs with another config cannot take on this one's
// process settings, if so.
func (c *Config) CheckReload(running *Config) error {
	return firstChanged(
		fixed{"the file's format", c.Twemproxy == running.Twemproxy},
		fixed{"admin or advertise", c.Admin == running.Admin && c.Advertise == running.Advertise},
		fixed{"whether there is admin_tls", (c.AdminTLS == nil) == (running.AdminTLS == nil)},
		fixed{"data_dir", c.DataDir == running.DataDir},
		fixed{"loops", c.Loops == running.Loops},
		fixed{"max_client_memory", c.MaxClientBytes == running.MaxClientBytes},
		fixed{"io_driver", c.IODriver == running.IODriver},
		fixed{"pacing", c.Pacing == running.Pacing},
		fixed{"pprof", c.Pprof == running.Pprof},
		fixed{"log_format", c.LogJSON == running.LogJSON},
		fixed{"etcd", same(c.Etcd, running.Etcd)},
	)
}

// CheckReload is [Config.CheckReload] for a pool. Its routing and shards are for its
// stored state to judge, unless it keeps none.
func (p Pool) CheckReload(running Pool) error {
	p.HotKeys.Mode, p.HotKeys.ModeIsDefault = running.HotKeys.Mode, running.HotKeys.ModeIsDefault
	stateless := p.Twemproxy || p.IsCluster()
	return firstChanged(
		fixed{"database", p.Database == running.Database},
		fixed{"backlog or tcp_keepalive", p.Listen != running.Listen || p.Backlog == running.Backlog && p.TCPKeepAlive == running.TCPKeepAlive},
		fixed{"the hotkey settings other than mode", same(p.HotKeys, running.HotKeys)},
		fixed{"write_ack or read_from", same(p.Ack(), running.Ack()) && p.ReadFrom == running.ReadFrom},
		fixed{"the failover or Sentinel settings", same(p.Failover, running.Failover)},
		fixed{"cluster", same(p.Cluster, running.Cluster)},
		fixed{"backup", p.Backup == running.Backup},
		fixed{"auto_eject_hosts", same(p.Eject, running.Eject)},
		fixed{"servers or routing", !stateless || same(p.Routing, running.Routing) && same(p.Shards, running.Shards)},
		fixed{"the embedded shards' settings", p.Embedded == running.Embedded && (!p.Embedded || p.ShardPassword == running.ShardPassword) &&
			p.ShardMaxMemory == running.ShardMaxMemory && p.ShardMaxMemoryPolicy == running.ShardMaxMemoryPolicy && p.ShardsInMemory == running.ShardsInMemory},
	)
}
