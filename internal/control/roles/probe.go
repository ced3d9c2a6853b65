package roles

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/failover"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/internal/shard/liveness"
	"keyway/internal/shard/login"
)

// reprobeDelay follows a broken connection. It is short, because a primary that
// restarts empty must be noticed before its replicas copy it.
const reprobeDelay = 5 * time.Millisecond

// probesUntilRedial go unacknowledged on one connection, which leaves a new one the rest of down_after.
const probesUntilRedial = 3

var (
	// errAlive is a server that turns this proxy away, as for a slow script, a wrong password or too many clients.
	errAlive = errors.New("it refuses to say")
	// errBusy is a server that is silent, while its host is there.
	errBusy = errors.New("it may be running a long command")
)

// probe sends the primary's report at every interval, and every failure to get one.
func (m *monitor) probe(ctx context.Context, reports chan<- failover.Report) {
	send := func(report failover.Report) {
		select {
		case reports <- report:
		case <-ctx.Done():
		}
	}
	for pause := reprobeDelay; ctx.Err() == nil; pause = min(2*pause, m.interval) {
		err := m.probeUntilFailure(ctx, func(report failover.Report) {
			if report.Answered() {
				pause = reprobeDelay
			}
			send(report)
		})
		if resp.IsRefusal(err) {
			err = fmt.Errorf("%w: %w", errAlive, err)
		}
		send(failover.Report{Problem: err})
		parallel.Sleep(ctx, pause)
	}
}

// longestSilence is that of a primary whose host is still there.
func (d *Driver) longestSilence() time.Duration {
	settings := d.pool.Settings().Failover
	return max(settings.DownAfter, settings.BusyDownAfter)
}

func (m *monitor) probeUntilFailure(ctx context.Context, send func(failover.Report)) error {
	address := conf.Address{Network: conf.TCP, Addr: m.primary.Address}
	dialer := net.Dialer{Timeout: m.pool.Settings().Failover.DownAfter}
	plain, err := dialer.DialContext(ctx, string(address.Network), address.Addr)
	if err != nil {
		return err
	}
	defer plain.Close()
	defer context.AfterFunc(ctx, func() { plain.Close() })()
	noteBusy := func() { send(failover.Report{Problem: errBusy}) }
	client, err := m.greet(ctx, plain, address, noteBusy)
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		report, err := parseReport(m.question(client, plain, noteBusy))
		if err != nil {
			return err
		}
		send(report)
		pause := m.interval
		if guarding, err := m.guardReplicas(client, report); err != nil {
			return err
		} else if guarding {
			pause = min(pause, guardInterval)
		}
		// Waiting in a read shows the end of the process at once.
		_ = client.SetDeadline(time.Now().Add(pause))
		if _, err := client.Receive(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("the connection has ended: %w", err)
		}
	}
}

// greet logs in. For as long as that takes, the connection itself shows that the host is there.
func (m *monitor) greet(ctx context.Context, plain net.Conn, address conf.Address, noteBusy func()) (client *resp.Client, err error) {
	var noting sync.WaitGroup
	defer noting.Wait()
	ctx, cancel := context.WithTimeout(ctx, m.longestSilence())
	defer cancel()
	noting.Go(func() {
		for parallel.Sleep(ctx, m.interval) {
			noteBusy()
		}
	})
	err = liveness.Guard(plain, func() (err error) {
		if client, err = login.ToShards(m.pool.Settings()).Open(ctx, plain, address); err == nil {
			_, err = client.Do("CLIENT", "SETNAME", fence.ClientName(m.pool.ProxyID))
		}
		return err
	})
	return client, err
}

// question asks for a report. While that is overdue it sends empty lines, which a server
// ignores and its host acknowledges. If they go unacknowledged, a new connection must decide.
func (m *monitor) question(client *resp.Client, plain net.Conn, noteBusy func()) (resp.Value, error) {
	deadline := time.Now().Add(m.longestSilence())
	_ = client.SetDeadline(deadline) // The write reports a closed connection.
	if m.pool.Settings().Failover.BusyDownAfter == 0 {
		return client.Do(reportCommand()...)
	}
	err := client.Send(reportCommand()...)
	for unacknowledged := 0; err == nil; {
		_ = client.SetReadDeadline(time.Now().Add(m.interval))
		reply, readErr := client.Receive()
		switch {
		case readErr == nil:
			return reply, reply.Err()
		case !errors.Is(readErr, os.ErrDeadlineExceeded) || unacknowledged == probesUntilRedial || time.Now().After(deadline):
			err = readErr
		case liveness.Delivered(plain):
			noteBusy()
			unacknowledged = 0
			_, err = io.WriteString(client, "\r\n")
		default:
			unacknowledged++
		}
	}
	return resp.Value{}, err
}
