package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"keyway/conf"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
	"keyway/internal/resp"
)

const (
	// minTimeout is the least time that a server gets to answer.
	minTimeout = 50 * time.Millisecond
	// maxRedials follow closed connections. Each proxy that takes the helm may close two:
	// as it shuts out earlier terms, and as it changes the server's role. There is a
	// limit because a relay in front of a dead server closes them all.
	maxRedials = 6
)

var errNotAsked = errors.New("it was not asked")

// servers are connections to a shard's servers, by address.
type servers struct {
	links
	// timeout bounds each question.
	timeout time.Duration
}

// newServers dials with a name, and then has vet see the connection unless that is nil.
func (p *Pool) newServers(name string, vet func(context.Context, *resp.Client) error) *servers {
	s := &servers{timeout: p.settings().Failover.DownAfter}
	s.dial = func(ctx context.Context, address string) (*resp.Client, error) {
		server, err := conf.ParseAddress(address)
		if err != nil {
			return nil, err
		}
		client, err := p.connect(ctx, server, name)
		if err != nil || vet == nil {
			return client, err
		}
		if err := within(ctx, client, func() error { return vet(ctx, client) }); err != nil {
			client.Close()
			return nil, err
		}
		return client, nil
	}
	return s
}

func readReport(client *resp.Client) (failover.Report, error) {
	info, err := client.Do("INFO", "server", "persistence", "replication", "keyspace")
	if err != nil {
		return failover.Report{}, fmt.Errorf("INFO: %w", err)
	}
	return failover.ParseReport(resp.InfoFields(info.String())), nil
}

// give sends orders one by one, up to the first that fails.
func give(server *resp.Client, orders ...[]string) error {
	for _, order := range orders {
		reply, err := server.Do(order...)
		if failed := slices.IndexFunc(reply.Elements, func(part resp.Value) bool { return part.Err() != nil }); failed >= 0 {
			err = reply.Elements[failed].Err()
		}
		if err != nil {
			return fmt.Errorf("%s: %w", order[0], err)
		}
	}
	return nil
}

// ask gives a server some orders, and returns its report after them.
func (s *servers) ask(ctx context.Context, address string, timeout time.Duration, orders ...[]string) failover.Report {
	return s.askAfter(ctx, address, timeout, func(server *resp.Client) error { return give(server, orders...) })
}

// askAfter is ask for orders that depend on the server's replies.
func (s *servers) askAfter(ctx context.Context, address string, timeout time.Duration, order func(*resp.Client) error) (report failover.Report) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %v", timeout))
	defer cancel()
	visit := func(_ string, client *resp.Client) (err error) {
		if err := order(client); err != nil {
			return err
		}
		report, err = readReport(client)
		return err
	}
	err := s.use(ctx, address, visit)
	for redials := 0; isHangUp(err) && redials < maxRedials; redials++ {
		err = s.use(ctx, address, visit) // Every order may be repeated.
	}
	if err != nil {
		return failover.Report{Problem: err}
	}
	return report
}

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// unsurveyed is a shard of which no server has been asked yet.
func unsurveyed(record state.Record, shard string) failover.Survey {
	group, silence := record.Groups[shard], failover.Report{Problem: errNotAsked}
	return failover.Survey{Group: group, Address: record.Addresses[shard], Primary: silence, Reports: slices.Repeat([]failover.Report{silence}, len(group.Replicas))}
}

// survey asks a shard's servers side by side. A detached one has been away, and gets
// only a glance, so that a failover does not wait for the loser of the last.
func (s *servers) survey(ctx context.Context, record state.Record, shard string, withPrimary bool) failover.Survey {
	found := unsurveyed(record, shard)
	var asking sync.WaitGroup
	if withPrimary {
		asking.Go(func() { found.Primary = s.ask(ctx, found.Address, s.timeout) })
	}
	for i, replica := range found.Replicas {
		timeout := s.timeout
		if replica.State == state.Detached && !withPrimary {
			timeout = max(timeout/probesPerVerdict, minTimeout)
		}
		asking.Go(func() { found.Reports[i] = s.ask(ctx, replica.Address, timeout) })
	}
	asking.Wait()
	return found
}
