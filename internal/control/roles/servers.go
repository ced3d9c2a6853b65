package roles

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/conns"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
)

const (
	// minTimeout is the least time that a server gets to answer.
	minTimeout = 50 * time.Millisecond
	// maxRedials follow closed connections. Each proxy that begins a change may close two:
	// as it shuts out earlier terms, and as it changes the server's role. There is a
	// limit because a relay in front of a dead server closes them all.
	maxRedials = 6
)

var errNotAsked = errors.New("it was not asked")

// servers are connections to a shard's servers, by address.
type servers struct {
	conns.Cache
	// timeout bounds each question.
	timeout time.Duration
	rescues *rescues
}

// newServers dials with a name, and then has check see the connection unless that is nil.
func (d *Driver) newServers(name string, check func(context.Context, *resp.Client) error) *servers {
	s := &servers{timeout: d.pool.Settings().Failover.DownAfter, rescues: &d.rescues}
	s.Dial = func(ctx context.Context, address string) (*resp.Client, error) {
		server, err := conf.ParseAddress(address)
		if err != nil {
			return nil, err
		}
		client, err := conns.Dial(ctx, d.pool.Settings(), server, name)
		if err != nil || check == nil {
			return client, err
		}
		if err := conns.Within(ctx, client, func() error { return check(ctx, client) }); err != nil {
			client.Close()
			return nil, err
		}
		return client, nil
	}
	return s
}

// ReadReport asks a server about itself.
func ReadReport(client *resp.Client) (failover.Report, error) {
	return parseReport(client.Do(reportCommand()...))
}

func (s *servers) readReport(client *resp.Client, address string) (failover.Report, error) {
	report, err := ReadReport(client)
	report.Saved = s.rescues.of(address).saved
	return report, err
}

func reportCommand() []string {
	return []string{"INFO", "server", "persistence", "replication", "keyspace"}
}

func parseReport(info resp.Value, err error) (failover.Report, error) {
	if err != nil {
		return failover.Report{}, fmt.Errorf("INFO: %w", err)
	}
	return failover.ParseReport(resp.InfoFields(info.String())), nil
}

// send runs commands one by one, up to the first that fails.
func send(server *resp.Client, commands ...[]string) error {
	for _, command := range commands {
		reply, err := server.Do(command...)
		if failed := slices.IndexFunc(reply.Elements, func(part resp.Value) bool { return part.Err() != nil }); failed >= 0 {
			err = reply.Elements[failed].Err()
		}
		if err != nil {
			return fmt.Errorf("%s: %w", command[0], err)
		}
	}
	return nil
}

// ask sends a server some commands, and returns its report after them.
func (s *servers) ask(ctx context.Context, address string, timeout time.Duration, commands ...[]string) failover.Report {
	return s.askAfter(ctx, address, timeout, func(server *resp.Client) error { return send(server, commands...) })
}

// askAfter is ask for commands that depend on the server's replies.
func (s *servers) askAfter(ctx context.Context, address string, timeout time.Duration, command func(*resp.Client) error) (report failover.Report) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %v", timeout))
	defer cancel()
	visit := func(_ string, client *resp.Client) (err error) {
		if err := command(client); err != nil {
			return err
		}
		report, err = s.readReport(client, address)
		return err
	}
	err := s.Use(ctx, address, visit)
	for redials := 0; conns.IsHangUp(err) && redials < maxRedials; redials++ {
		err = s.Use(ctx, address, visit) // Every command may be repeated.
	}
	if err != nil {
		return failover.Report{Problem: err}
	}
	return report
}

// unsurveyed is a shard of which no server has been asked yet.
func unsurveyed(record state.Record, shard string) failover.Survey {
	group, silence := record.Groups[shard], failover.Report{Problem: errNotAsked}
	return failover.Survey{Group: group, Address: record.Addresses[shard], Primary: silence, Reports: slices.Repeat([]failover.Report{silence}, len(group.Replicas))}
}

// survey asks a shard's servers side by side. A detached one has been away, and gets
// less time, so that a failover does not wait for the loser of the last.
func (s *servers) survey(ctx context.Context, record state.Record, shard string, withPrimary bool) failover.Survey {
	found := unsurveyed(record, shard)
	var asking sync.WaitGroup
	if withPrimary {
		asking.Go(func() { found.Primary = s.ask(ctx, found.Address, s.timeout) })
	}
	for i, replica := range found.Replicas {
		timeout := s.timeout
		if replica.State == state.Detached && !withPrimary {
			timeout = max(timeout/probesUntilDown, minTimeout)
		}
		asking.Go(func() { found.Reports[i] = s.ask(ctx, replica.Address, timeout) })
	}
	asking.Wait()
	return found
}

// surveyPatiently is a job's survey. It is repeated while the primary, or every replica that the job
// could use, may be running a long command.
func (d *Driver) surveyPatiently(ctx context.Context, s *servers, record func() state.Record, shard string, usable func(state.Replica) bool) failover.Survey {
	for deadline := time.Now().Add(d.longestSilence()); ; {
		asked := time.Now()
		found := s.survey(ctx, record(), shard, true)
		timedOut := time.Since(asked) >= s.timeout
		mayBeBusy := func(r failover.Report) bool {
			return resp.IsBusy(r.Problem) || timedOut && !r.Answered() && !r.Gone()
		}
		var busy, others int
		for i, replica := range found.Replicas {
			switch {
			case !usable(replica):
			case mayBeBusy(found.Reports[i]):
				busy++
			default:
				others++
			}
		}
		if waits := mayBeBusy(found.Primary) || busy > 0 && others == 0; !waits || time.Now().After(deadline) || !parallel.Sleep(ctx, syncPollInterval) {
			return found
		}
	}
}
