package control

import (
	"context"
	"fmt"
	"hash/crc32"
	"net"
	"strconv"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/control/move"
	"keyway/internal/control/transfer"
	"keyway/internal/redis/resp"
)

func (p *Pool) answers(ctx context.Context, shard conf.Shard) bool {
	ctx, cancel := context.WithTimeout(ctx, conns.ShortTimeout)
	defer cancel()
	client, err := conns.Dial(ctx, p.settings(), shard.Primary, conns.NamePrefix)
	if err == nil {
		client.Close()
	}
	return err == nil
}

// Dial connects to one of the job's shards. The connection has no deadline, and is
// closed on the shard if another proxy takes the job over.
//
// The name comes before the look at the record. So either the successor finds the
// connection and closes it, or this task finds that it has been replaced.
func (t *Task) Dial(ctx context.Context, shard string) (*resp.Client, error) {
	prefix := fmt.Sprintf("%s%08x:", conns.NamePrefix, crc32.ChecksumIEEE([]byte(t.pool.Name())))
	client, err := conns.Dial(ctx, t.pool.settings(), t.shards[shard].Primary, prefix+strconv.FormatUint(t.job.Term, 10))
	if err != nil || t.job.Term == 0 { // A dry run has no term.
		return client, err
	}
	view, err := t.pool.state.Read(ctx)
	if err == nil && !t.owns(view.Record) {
		err = move.ErrDeposed
	}
	if err == nil {
		err = conns.Within(ctx, client, func() error { return t.shutOutEarlierTerms(shard, client, prefix) })
	}
	if err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

// Server describes a shard to package transfer, and leaves logging in to [Task.Dial].
func (t *Task) Server(shard string) transfer.Server {
	return transfer.Server{Name: shard, Address: t.shards[shard].Primary.String(), Dial: func(ctx context.Context) (net.Conn, error) {
		client, err := t.Dial(ctx, shard)
		if err != nil {
			return nil, err
		}
		return client.Conn, nil
	}}
}

func (t *Task) shutOutEarlierTerms(shard string, client *resp.Client, prefix string) error {
	t.mutex.Lock()
	claimed := t.claimed[shard]
	t.mutex.Unlock()
	if claimed {
		return nil
	}
	err := conns.KillEarlierTerms(client, prefix, t.job.Term)
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.claimed[shard] = err == nil
	return err
}
