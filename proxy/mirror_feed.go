package proxy

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"keyway/internal/resp"
	"keyway/proxy/internal/mirror"
)

const (
	// feedRetryDelay spaces out a feed's attempts, and its looks at the pools while it is idle.
	feedRetryDelay    = 250 * time.Millisecond
	maxCopiedRequests = maxMirrorQueueBytes / copyOverheadBytes
	feedBufferBytes   = 32 << 10
)

var errPoolRemoved = errors.New("the pool has been removed")

// mirrorFeed takes a pool's copied commands to its mirror, off the loops. It is one
// ordinary client of that pool, over a socket pair, so routing, order, holds,
// failover and hot keys work for it as for any other.
type mirrorFeed struct {
	target      string
	queue       chan *copiedRequest
	queuedBytes atomic.Int64
	stopped     context.Context
	stop        context.CancelFunc
	tally       mirror.Tally
	problem     mirrorProblem
}

func newMirrorFeed(target string) *mirrorFeed {
	f := &mirrorFeed{target: target, queue: make(chan *copiedRequest, maxCopiedRequests)}
	f.stopped, f.stop = context.WithCancel(context.Background())
	return f
}

// start feeds the mirror through the loop of source, until the feed or the server stops.
func (f *mirrorFeed) start(source *pool) {
	server := source.worker.server
	server.background.Go(func() {
		defer context.AfterFunc(server.lifetime, f.stop)()
		for !source.removed.Load() {
			err := f.serve(source)
			if f.stopped.Err() != nil {
				return
			}
			f.problem.report(source.logger, fmt.Errorf("the connection to the mirror pool has ended: %w", err))
			select {
			case <-f.stopped.Done():
			case <-time.After(feedRetryDelay):
			}
		}
	})
}

// serve feeds one connection until it fails. No command is sent twice.
func (f *mirrorFeed) serve(source *pool) error {
	target, err := source.worker.server.pool(f.target)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(f.stopped)
	defer fail(nil)
	conn, err := source.worker.connectFeed(ctx, target, newSeparation(source, f))
	if err != nil {
		return err
	}
	defer conn.Close()
	context.AfterFunc(ctx, func() { conn.Close() })

	sent := make(chan *copiedRequest, maxCopiedRequests)
	var comparing sync.WaitGroup
	comparing.Go(func() {
		replies := resp.NewClient(conn)
		for r := range sent {
			if err := f.receive(replies, r); err != nil {
				f.tally.Count(mirror.Failed, len(r.copies))
				fail(err)
			}
			r.finish()
		}
	})
	fail(f.send(ctx, bufio.NewWriterSize(conn, feedBufferBytes), sent, newSeparation(source, f), target))
	close(sent)
	comparing.Wait()
	return context.Cause(ctx)
}

func (f *mirrorFeed) send(ctx context.Context, out *bufio.Writer, sent chan<- *copiedRequest, check *separation, target *poolShared) error {
	idle := time.NewTicker(feedRetryDelay)
	defer idle.Stop()
	for !check.source.removed.Load() {
		var r *copiedRequest
		select {
		case <-ctx.Done():
			return nil
		case <-idle.C:
		case r = <-f.queue:
		}
		check.await(ctx)
		if r != nil && f.admits(r, check) {
			r.encodeTo(out, &check.source.scripts, &target.scripts)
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
func (f *mirrorFeed) admits(r *copiedRequest, check *separation) bool {
	if !check.apart {
		all := len(r.copies)
		r.copies = slices.DeleteFunc(r.copies, func(copied mirror.Copy) bool { return mayWrite(copied.Spec) })
		f.tally.Count(mirror.SameShards, all-len(r.copies))
	}
	if len(r.copies) == 0 {
		r.finish()
	}
	return len(r.copies) > 0
}

// encodeTo leaves a failure to write for the next Flush to tell.
func (r *copiedRequest) encodeTo(out *bufio.Writer, known, wanted *scriptCache) {
	if r.transaction {
		_, _ = out.WriteString(encodedMulti)
		defer func() { _, _ = out.WriteString(encodedExec) }()
	}
	for _, copied := range r.copies {
		encoded := copied.Encoded
		if strings.HasPrefix(copied.Spec.Name, "evalsha") { // A pool gives its shards the scripts that it knows.
			if id, body, found := known.named(copied.Args()[1]); found {
				if _, has := wanted.body(id); !has {
					wanted.remember([]byte(body))
				}
			}
		} else if copied.Spec.Name == "spop" {
			encoded = copied.AsRemoval()
		}
		_, _ = out.Write(encoded)
	}
}

// receive reads the mirror's replies to a request, and judges them.
func (f *mirrorFeed) receive(replies *resp.Client, r *copiedRequest) error {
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
		if got.Err() != nil && isOutage(got.Raw) {
			f.tally.Count(mirror.Failed, 1)
		} else {
			f.tally.Judge(copied, got)
		}
	}
	return nil
}

// isOutage tells the errors that say nothing about the mirror's data.
func isOutage(failure []byte) bool {
	return isShardFailure(failure) || bytes.Contains(failure, []byte(outcomeNotApplied)) || bytes.Contains(failure, []byte(outcomeMaybeApplied))
}
