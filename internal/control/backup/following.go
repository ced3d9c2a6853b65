package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"keyway/internal/base/parallel"
	"keyway/internal/control/state"
	"keyway/internal/control/transfer"
)

// quietPeriod is how long a source must go without a write before an import from it
// ends. It is long enough to notice a writer that runs once a second.
const quietPeriod = 2 * time.Second

// following is an import from a server. It takes requests once it has copied the snapshot.
type following struct {
	job      uint64
	requests chan<- finishRequest
}

// finishRequest is answered with nil if the import ends, for better or worse.
type finishRequest struct {
	force  bool
	answer chan<- error
}

var errStillWritten = errors.New("the source is still being written to")

// follow returns once running is finished at a request, or has failed.
func follow(ctx context.Context, running *transfer.Transfer, requests <-chan finishRequest) error {
	for {
		select {
		case request := <-requests:
			err := running.Finish(ctx)
			if err == nil && !request.force {
				err = checkQuiet(ctx, running)
			}
			if !errors.Is(err, errStillWritten) {
				request.answer <- nil
				return err
			}
			running.Resume()
			request.answer <- err
		case <-running.Done():
			return running.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// checkQuiet takes a transfer that has just finished, and finishes it again.
func checkQuiet(ctx context.Context, running *transfer.Transfer) error {
	before := running.Progress().Writes
	if !parallel.Sleep(ctx, quietPeriod) {
		return context.Cause(ctx)
	}
	if err := running.Finish(ctx); err != nil {
		return err
	}
	if writes := running.Progress().Writes - before; writes > 0 {
		return fmt.Errorf("%w (%d writes in %v), so the import goes on; stop its writers and run `keyway import --finish` again, "+
			"or add --force to end it without the writes to come", errStillWritten, writes, quietPeriod)
	}
	return nil
}

// reportingOn runs work, and reports a transfer's progress meanwhile.
func (p *Pool) reportingOn(ctx context.Context, running *transfer.Transfer, stage string, work func() error) error {
	progress := func() state.Progress {
		now := running.Progress()
		return state.Progress{Stage: stage, Keys: now.Keys, TotalKeys: now.EstimatedKeys, Bytes: now.Bytes, LagBytes: now.LagBytes}
	}
	err := p.reporting(progress, work)
	return cmp.Or(context.Cause(ctx), err)
}
