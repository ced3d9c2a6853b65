package control

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/conf"
	"keyway/internal/control/move"
	"keyway/internal/fence"
	"keyway/internal/resp"
)

const (
	shardTimeout     = 5 * time.Second
	answerTimeout    = time.Second
	presenceInterval = 2 * time.Second
	maxShardsAtOnce  = 256
	// taskNamePrefix starts the name of a task's connections: "keyway-task:POOL:TERM".
	taskNamePrefix = "keyway-task:"
)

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

// showPresence keeps a named connection to each shard, so that another proxy without
// etcd notices this one even while it is idle.
func (p *Pool) showPresence(ctx context.Context) {
	name := fence.ClientName(p.plane.id)
	open := links{dial: func(ctx context.Context, shard string) (*resp.Client, error) {
		return p.connect(ctx, p.served.Load().shards[shard].Primary, name)
	}}
	defer open.close()
	for served := p.Config().Shards; ctx.Err() == nil; sleep(ctx, presenceInterval) {
		if now := p.Config().Shards; !samePrimaries(now, served) {
			served = now
			open.close()
		}
		// A shard that is away is tried again, and its clients' requests report it.
		_ = open.each(ctx, p.Placement().Shards(), func(_ string, client *resp.Client) error {
			_, err := client.Do("CLIENT", "GETNAME")
			return err
		})
	}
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

// ofEarlierTerm matches the connections that are named by a prefix and a lower term.
func ofEarlierTerm(prefix string, present uint64) func(connection) bool {
	return func(c connection) bool {
		digits, ours := strings.CutPrefix(c.name, prefix)
		term, _ := strconv.ParseUint(digits, 10, 64)
		return ours && 0 < term && term < present
	}
}

// links keeps a connection to each shard open, so that a cut-over dials none.
type links struct {
	dial  func(ctx context.Context, shard string) (*resp.Client, error)
	mutex sync.Mutex
	idle  map[string]*resp.Client
}

// each visits the shards side by side, and returns the first error.
func (l *links) each(ctx context.Context, shards []string, visit func(shard string, client *resp.Client) error) error {
	return eachShard(shards, func(shard string) error {
		if err := l.use(ctx, shard, visit); err != nil {
			return fmt.Errorf("shard %q: %w", shard, err)
		}
		return nil
	})
}

func eachShard(shards []string, visit func(shard string) error) error {
	var group errgroup.Group
	group.SetLimit(maxShardsAtOnce)
	for _, shard := range shards {
		group.Go(func() error { return visit(shard) })
	}
	return group.Wait()
}

func (l *links) use(ctx context.Context, shard string, visit func(string, *resp.Client) error) (err error) {
	l.mutex.Lock()
	client := l.idle[shard]
	delete(l.idle, shard)
	l.mutex.Unlock()
	if client == nil {
		if client, err = l.dial(ctx, shard); err != nil {
			return fmt.Errorf("unreachable: %w", err)
		}
	}
	if err := within(ctx, client, func() error { return visit(shard, client) }); err != nil {
		client.Close()
		return err
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.idle == nil {
		l.idle = map[string]*resp.Client{}
	}
	l.idle[shard] = client
	return nil
}

func (l *links) keepOnly(wanted []string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for name, client := range l.idle {
		if !slices.Contains(wanted, name) {
			client.Close()
			delete(l.idle, name)
		}
	}
}

func (l *links) close() { l.keepOnly(nil) }
