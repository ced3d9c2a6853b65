package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"keyway/internal/base/parallel"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	etcdTimeout = 3 * time.Second
	// hedgeDelay is how long an endpoint has a request to itself. Waiting until it
	// admits that it has no leader would take about as long as a lease lasts.
	hedgeDelay = 200 * time.Millisecond
	retryDelay = 50 * time.Millisecond
)

var (
	errAway = errors.New("etcd does not answer")
	errFull = errors.New("etcd is over its quota, and takes no change until you compact it, defragment it and disarm its alarm")
)

// IsOutage tells the failures that end without any change to this proxy.
// IsOutage reports whether etcd has failed a request by being away or full.
func IsOutage(err error) bool { return errors.Is(err, errAway) || errors.Is(err, errFull) }

// refusals are what any endpoint would say, so no other is asked.
var refusals = []error{
	rpctypes.ErrAuthFailed, rpctypes.ErrPermissionDenied, rpctypes.ErrUserEmpty,
	rpctypes.ErrRequestTooLarge, rpctypes.ErrNoSpace, rpctypes.ErrLeaseNotFound,
}

func isAnswer(err error) bool {
	return err == nil || slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) })
}

// ask returns the first answer to a request from an endpoint that has a leader, or
// [errAway] after etcdTimeout. It begins with the endpoint that answered last, and adds
// another after every hedgeDelay. So request may run several times, even at once.
func ask[Reply any](ctx context.Context, e *etcd, request func(context.Context, *clientv3.Client) (Reply, error)) (none Reply, err error) {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), etcdTimeout)
	defer cancel()
	type result struct {
		endpoint int
		reply    Reply
		err      error
	}
	results, first := make(chan result, len(e.endpoints)), e.preferred.Load()
	hedge := time.NewTimer(0)
	defer hedge.Stop()
	failure, separator := errAway, " "
	for asked, failed := 0, 0; asked == 0 || failed < asked; {
		select {
		case <-hedge.C:
			next := (first.endpoint + asked) % len(e.endpoints)
			go func() {
				reply, err := askUntilAnswered(ctx, e.endpoints[next], request)
				results <- result{next, reply, err}
			}()
			if asked++; asked < len(e.endpoints) {
				hedge.Reset(hedgeDelay)
			}
		case got := <-results:
			if isAnswer(got.err) {
				e.prefer(got.endpoint, first)
				return got.reply, explainRefusal(got.err)
			}
			failure = fmt.Errorf("%w%sat %s: %w", failure, separator, e.endpoints[got.endpoint].address, got.err)
			failed, separator = failed+1, "; "
		}
	}
	return none, failure
}

// askUntilAnswered repeats a request to one endpoint until that answers, or ctx ends.
func askUntilAnswered[Reply any](ctx context.Context, e *endpoint, request func(context.Context, *clientv3.Client) (Reply, error)) (reply Reply, err error) {
	for {
		var client *clientv3.Client
		if client, err = e.connect(ctx); err == nil {
			if reply, err = request(ctx, client); errors.Is(err, errLoggedOut) {
				e.discard(client)
			}
		}
		if isAnswer(err) {
			return reply, err
		}
		if !parallel.Sleep(ctx, retryDelay) {
			return reply, e.explain(err)
		}
	}
}

func explainRefusal(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, rpctypes.ErrNoSpace):
		return errFull
	}
	return fmt.Errorf("etcd refuses: %w", err)
}

// preference names the endpoint to ask first, until another takes its place.
type preference struct {
	endpoint int
	replaced chan struct{}
}

// prefer does nothing if another request has replaced former meanwhile.
func (e *etcd) prefer(endpoint int, former *preference) {
	if endpoint != former.endpoint && e.preferred.CompareAndSwap(former, &preference{endpoint, make(chan struct{})}) {
		close(former.replaced)
	}
}
