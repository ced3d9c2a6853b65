package mirror

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/scripts"
)

const (
	// feedRetryDelay spaces out a feed's attempts, and its looks at the pools while it is idle.
	feedRetryDelay    = 250 * time.Millisecond
	maxCopiedRequests = maxQueueBytes / copyOverheadBytes
	feedBufferBytes   = 32 << 10
)

var errPoolRemoved = errors.New("the pool has been removed")

// Unavailable is what a feed's client answers in place of a failure, which says nothing about the mirror's data.
// No shard gives a reply of this kind in RESP2.
var Unavailable = []byte("!11\r\nunavailable\r\n")

// Host is the proxy that a feed runs in.
type Host interface {
	Pool(name string) (*pool.Shared, error)
	Scripts(*pool.Shared) *scripts.Cache
	// Connect returns a connection to a new client of a pool, which has check confirm each topology before it uses it.
	Connect(ctx context.Context, to *pool.Shared, check *Separation) (net.Conn, error)
}

// Feed takes a pool's copied commands to its mirror, off the loops. It is one
// ordinary client of that pool, over a socket pair, so routing, order, holds,
// failover and hot keys work for it as for any other.
type Feed struct {
	target      string
	host        Host
	source      *pool.Shared
	queue       chan *Request
	queuedBytes atomic.Int64
	stopped     context.Context
	stop        context.CancelFunc
	tally       Tally
	problem     problem
}

// NewFeed returns a feed to the pool of a name.
func NewFeed(target string) *Feed {
	f := &Feed{target: target, queue: make(chan *Request, maxCopiedRequests)}
	f.stopped, f.stop = context.WithCancel(context.Background())
	return f
}

// Stop ends the feed, and drops what waits in it.
func (f *Feed) Stop() { f.stop() }

// Start feeds the mirror of source, until the feed or the process stops.
func (f *Feed) Start(host Host, source *pool.Shared) {
	f.host, f.source = host, source
	source.Process.Background.Go(func() {
		defer context.AfterFunc(source.Process.Lifetime, f.stop)()
		for !source.Removed.Load() {
			err := f.serve()
			if f.stopped.Err() != nil {
				return
			}
			f.problem.report(source.Logger, fmt.Errorf("the connection to the mirror pool has ended: %w", err))
			select {
			case <-f.stopped.Done():
			case <-time.After(feedRetryDelay):
			}
		}
	})
}

// serve feeds one connection until it fails. No command is sent twice.
func (f *Feed) serve() error {
	target, err := f.host.Pool(f.target)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(f.stopped)
	defer fail(nil)
	conn, err := f.host.Connect(ctx, target, &Separation{feed: f})
	if err != nil {
		return err
	}
	defer conn.Close()
	context.AfterFunc(ctx, func() { conn.Close() })

	sent := make(chan *Request, maxCopiedRequests)
	var comparing sync.WaitGroup
	comparing.Go(func() {
		replies := resp.NewClient(conn)
		for r := range sent {
			if err := f.receive(replies, r); err != nil {
				f.tally.Count(Failed, len(r.copies))
				fail(err)
			}
			r.finish()
		}
	})
	fail(f.send(ctx, bufio.NewWriterSize(conn, feedBufferBytes), sent, &Separation{feed: f}, target))
	close(sent)
	comparing.Wait()
	return context.Cause(ctx)
}

func (f *Feed) send(ctx context.Context, out *bufio.Writer, sent chan<- *Request, check *Separation, target *pool.Shared) error {
	idle := time.NewTicker(feedRetryDelay)
	defer idle.Stop()
	for !f.source.Removed.Load() {
		var r *Request
		select {
		case <-ctx.Done():
			return nil
		case <-idle.C:
		case r = <-f.queue:
		}
		check.await(ctx)
		if r != nil && f.admits(r, check) {
			r.encodeTo(out, f.host.Scripts(f.source), f.host.Scripts(target))
			sent <- r
		}
		if len(f.queue) == 0 {
			if err := out.Flush(); err != nil {
				return err
			}
		}
	}
	return errPoolRemoved
}

// admits takes the writes out of a request unless the pools are known to be apart, and reports whether anything is left.
func (f *Feed) admits(r *Request, check *Separation) bool {
	if !check.apart {
		all := len(r.copies)
		r.copies = slices.DeleteFunc(r.copies, func(copied Copy) bool { return call.MayWrite(copied.Spec) })
		f.tally.Count(SameShards, all-len(r.copies))
	}
	if len(r.copies) == 0 {
		r.finish()
	}
	return len(r.copies) > 0
}

// encodeTo leaves a failure to write for the next Flush to tell.
func (r *Request) encodeTo(out *bufio.Writer, known, wanted *scripts.Cache) {
	if r.transaction {
		_, _ = out.Write(resp.AppendCommand(nil, "MULTI"))
		defer func() { _, _ = out.Write(resp.AppendCommand(nil, "EXEC")) }()
	}
	for _, copied := range r.copies {
		encoded := copied.Encoded
		if call.Has(copied.Spec, call.ByDigest) { // A pool gives its shards the scripts that it knows.
			if digest := copied.Args()[1]; wanted.Source(digest) == "" && known.Source(digest) != "" {
				wanted.Remember([]byte(known.Source(digest)))
			}
		} else if copied.Spec.Name == "spop" {
			encoded = copied.asRemoval()
		}
		_, _ = out.Write(encoded)
	}
}

// receive reads the mirror's replies to a request, and judges them.
func (f *Feed) receive(replies *resp.Client, r *Request) error {
	count := 1
	if r.transaction {
		count = len(r.copies) + 2
	}
	var last resp.Value
	for range count {
		reply, err := replies.Receive()
		if err != nil {
			return err
		}
		if last.Err() == nil { // The first refusal says more than EXEC's.
			last = reply
		}
	}
	for i, copied := range r.copies {
		got := last
		if r.transaction && i < len(last.Elements) {
			got = last.Elements[i]
		}
		if got.Kind == resp.KindBulkError {
			f.tally.Count(Failed, 1)
		} else {
			f.tally.judge(copied, got)
		}
	}
	return nil
}
