package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"keyway/internal/resp"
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
	mirrorTally
}

func newMirrorFeed(target string) *mirrorFeed {
	f := &mirrorFeed{target: target, queue: make(chan *copiedRequest, maxCopiedRequests)}
	f.stopped, f.stop = context.WithCancel(context.Background())
	return f
}

// start feeds the mirror through the loop of source, until the feed or the server stops.
func (f *mirrorFeed) start(source *pool) {
	server := source.worker.server
	server.dials.Go(func() {
		defer context.AfterFunc(server.dialContext, f.stop)()
		for !source.removed.Load() {
			err := f.serve(source)
			if f.stopped.Err() != nil {
				return
			}
			f.report(source.logger, fmt.Errorf("the connection to the mirror pool has ended: %w", err))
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
				f.count(mirrorFailed, len(r.copies))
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
		r.copies = slices.DeleteFunc(r.copies, func(copied copiedCommand) bool { return mayWrite(copied.spec) })
		f.count(mirrorSameShards, all-len(r.copies))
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
		encoded := copied.encoded
		if strings.HasPrefix(copied.spec.Name, "evalsha") { // A pool gives its shards the scripts that it knows.
			if id, body, found := known.named(copied.args()[1]); found {
				if _, has := wanted.body(id); !has {
					wanted.remember([]byte(body))
				}
			}
		} else if copied.spec.Name == "spop" {
			encoded = copied.asRemoval()
		}
		_, _ = out.Write(encoded)
	}
}

func (c copiedCommand) args() [][]byte {
	args, _, _ := new(resp.RequestParser).Parse(c.encoded, nil)
	return args
}

// asRemoval turns SPOP into SREM, since the mirror would draw other members.
func (c copiedCommand) asRemoval() []byte {
	popped, err := resp.Decode(c.reply)
	if members := leaves(nil, popped); err == nil && !popped.Null && len(members) > 0 {
		return resp.AppendCommand(nil, append([]string{"SREM", string(c.args()[1])}, members...)...)
	}
	return c.encoded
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
		if r.transaction && i < len(last.Elements) {
			f.judge(copied, last.Elements[i])
		} else {
			f.judge(copied, last)
		}
	}
	return nil
}
