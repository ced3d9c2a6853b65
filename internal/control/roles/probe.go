package roles

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/conns"
	"keyway/internal/control/failover"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

// reprobeDelay follows a broken connection. It is short, because a primary that
// restarts empty must be noticed before its replicas copy it.
const reprobeDelay = 5 * time.Millisecond

// errAlive is a server that turns this proxy away, as for a wrong password or too many clients.
var errAlive = errors.New("it refuses to say")

func isConnectionRefused(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }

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
			pause = reprobeDelay
			send(report)
		})
		if resp.IsRefusal(err) && resp.ErrorCode(err) != "BUSY" {
			err = fmt.Errorf("%w: %w", errAlive, err)
		}
		send(failover.Report{Problem: err})
		parallel.Sleep(ctx, pause)
	}
}

func (m *monitor) probeUntilFailure(ctx context.Context, send func(failover.Report)) error {
	timeout := m.pool.Settings().Failover.DownAfter
	dialing, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client, err := conns.Dial(dialing, m.pool.Settings(), conf.Address{Network: conf.TCP, Addr: m.primary.Address}, fence.ClientName(m.pool.ProxyID))
	if err != nil {
		return err
	}
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	for {
		_ = client.SetDeadline(time.Now().Add(timeout)) // The read reports a closed connection.
		report, err := ReadReport(client)
		if err != nil {
			return err
		}
		send(report)
		// Waiting in a read shows the end of the process at once.
		_ = client.SetDeadline(time.Now().Add(m.interval))
		if _, err := client.Receive(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("the connection has ended: %w", err)
		}
	}
}
