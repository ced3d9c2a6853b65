package control

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"strconv"
	"time"

	"keyway/conf"
	"keyway/internal/control/move"
	"keyway/internal/login"
	"keyway/internal/resp"
	"keyway/internal/transfer"
)

const (
	shardTimeout  = 5 * time.Second
	answerTimeout = time.Second
	// taskNamePrefix starts the names of the control plane's connections. A task's go
	// on with a hash of the pool's name, and its term.
	taskNamePrefix = "keyway-task:"
)

// connect returns a connection that has logged in and has a name, and no deadline.
func (p *Pool) connect(ctx context.Context, address conf.Address, name string) (*resp.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	client, err := login.ToShards(p.settings()).Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	err = within(ctx, client, func() error {
		_, err := client.Do("CLIENT", "SETNAME", name)
		return err
	})
	if err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

// within ends use's waits on a connection when ctx does. The connection is of no
// more use after an error.
func within(ctx context.Context, client *resp.Client, use func() error) error {
	if err := client.SetDeadline(time.Now().Add(shardTimeout)); err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { client.Close() })
	err := use()
	if !stop() {
		return context.Cause(ctx)
	}
	return errors.Join(err, client.SetDeadline(time.Time{}))
}

func (p *Pool) answers(ctx context.Context, shard conf.Shard) bool {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	client, err := p.connect(ctx, shard.Primary, taskNamePrefix)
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
	prefix := fmt.Sprintf("%s%08x:", taskNamePrefix, crc32.ChecksumIEEE([]byte(t.pool.Name())))
	client, err := t.pool.connect(ctx, t.shards[shard].Primary, prefix+strconv.FormatUint(t.job.Term, 10))
	if err != nil || t.job.Term == 0 { // A dry run has no term.
		return client, err
	}
	view, err := t.pool.state.Read(ctx)
	if err == nil && !t.owns(view.Record) {
		err = move.ErrDeposed
	}
	if err == nil {
		err = within(ctx, client, func() error { return t.shutOutEarlierTerms(shard, client, prefix) })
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
	connections, err := listConnections(client)
	if err != nil {
		return err
	}
	_, err = kill(client, connections, ofEarlierTerm(prefix, t.job.Term))
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.claimed[shard] = err == nil
	return err
}
