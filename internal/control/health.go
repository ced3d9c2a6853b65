package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/control/survey"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/internal/shard/login"
)

// Health is what a shard says about itself when asked.
type Health struct {
	Up bool `json:"up"`
	// Busy means that it is not up, but probably only running a long command.
	Busy bool `json:"busy,omitempty"`
	// Problem says why the shard is not up.
	Problem     string `json:"problem,omitempty"`
	Version     string `json:"version,omitempty"`
	Keys        int64  `json:"keys"`
	MemoryBytes int64  `json:"memory_bytes"`
}

// Alive reports whether the shard's requests are answered, now or after a long command.
func (h Health) Alive() bool { return h.Up || h.Busy }

// Probe takes a connection of its own, so that it waits behind no client, and puts
// it through the checks that a link would.
func (p *Pool) Probe(ctx context.Context, shard conf.Shard) Health {
	pool := p.settings()
	ctx, cancel := context.WithTimeout(ctx, conns.ShortTimeout)
	defer cancel()
	plain, err := new(net.Dialer).DialContext(ctx, string(shard.Primary.Network), shard.Primary.Addr)
	if err != nil {
		server := p.plane.proxy // A busy shard's backlog may be full.
		return p.unanswered(shard, err, server != nil && server.IsBusy(shard.Primary))
	}
	defer plain.Close()
	client, err := login.ToShards(pool).Open(ctx, plain, shard.Primary)
	if err == nil {
		defer client.Close()
		_, err = client.Do("PING")
	}
	if err != nil {
		return p.unanswered(shard, err, ctx.Err() != nil || errors.Is(err, os.ErrDeadlineExceeded))
	}
	p.silences.end(shard.Name)
	info, _ := client.Do("INFO") // A shard may have it disabled, and still serve.
	fields := resp.InfoFields(info.String())
	if shard.RunID != "" && fields["run_id"] != shard.RunID {
		return Health{Problem: "it has restarted, and may have lost writes"}
	}
	if pool.Database != 0 {
		_, err = client.Do("SELECT", strconv.Itoa(pool.Database))
	}
	if err == nil && fields["role"] == "slave" && fields["slave_read_only"] != "0" && !pool.IsCluster() {
		err = fmt.Errorf("it is a replica of %s:%s", fields["master_host"], fields["master_port"])
	}
	if err == nil {
		err = p.admit(ctx, shard.Name, client)
	}
	if err != nil {
		return Health{Problem: err.Error()}
	}
	return Health{Up: true, Version: fields["redis_version"], Keys: p.countKeys(client, fields), MemoryBytes: fields.Number("used_memory")}
}

// countKeys leaves out the copies of hot keys, which are in the last database unless the settings name one.
func (p *Pool) countKeys(shard *resp.Client, info resp.Info) int64 {
	keys, databases, last := info.Keys(p.Databases()), resp.InfoDatabases(info), 0
	for number := range databases {
		last = max(last, number)
	}
	if number := cmp.Or(p.settings().HotKeys.Database, last); number > 0 && databases[number].Expires > 0 && p.Databases() == nil {
		_, _ = shard.Do("CLIENT", "SETNAME", fence.ReaderName) // Or a move would take the script for an application's.
		if count, err := shard.Do(fence.CountKeys(number)...); err == nil {
			return keys - databases[number].Keys + count.Int
		}
	}
	return keys
}

// unanswered is the health of a shard that has failed PING. One that is silent, with its host
// there, counts as busy for as long as requests wait for it.
func (p *Pool) unanswered(shard conf.Shard, err error, hostIsThere bool) Health {
	if !hostIsThere {
		p.silences.end(shard.Name)
		return Health{Busy: resp.IsBusy(err), Problem: err.Error()}
	}
	if p.silences.extend(shard.Name, time.Now()) < p.settings().BusyTimeout {
		return Health{Busy: true, Problem: "it is silent, and may be running a long command"}
	}
	return Health{Problem: err.Error()}
}

// AnyShardIsAlive returns at the first shard that [Pool.Probe] finds alive.
func (p *Pool) AnyShardIsAlive(ctx context.Context) bool {
	pool := p.Config()
	answers := make(chan bool, len(pool.Shards))
	for _, shard := range pool.Shards {
		go func() { answers <- p.Probe(ctx, shard).Alive() }()
	}
	for range pool.Shards {
		if <-answers {
			return true
		}
	}
	return false
}

// admit says why this proxy's links would not use a connection to a shard's primary, if so.
func (p *Pool) admit(ctx context.Context, shard string, server *resp.Client) error {
	if p.stateless != nil {
		return nil
	}
	if err := p.labels.recognize(ctx, shard, server); err != nil {
		return err
	}
	if err := p.catchUpWithJoins(ctx, shard, server); err != nil {
		return err
	}
	theirs, _, err := fence.Read(server, p.Name())
	if err != nil || theirs <= p.View().Fence {
		return err
	}
	if view, _ := p.state.Read(ctx); theirs > view.Fence {
		return fmt.Errorf("its fence is %d and this proxy's is %d, so this proxy's state is out of date", theirs, view.Fence)
	}
	return nil
}

// Check is [survey.Check] under the newest record.
func (p *Pool) Check(ctx context.Context, options survey.Options) (survey.Report, error) {
	config, record, err := p.newest(ctx)
	if err != nil {
		return survey.Report{}, err
	}
	return survey.Check(ctx, config, record, options), nil
}
