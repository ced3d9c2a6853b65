package control

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"keyway/conf"
	"keyway/internal/control/failover"
	"keyway/internal/fence"
	"keyway/internal/resp"
)

// reprobeDelay follows a broken connection. It is short, because a primary that
// restarts empty must be noticed before its replicas copy it.
const reprobeDelay = 5 * time.Millisecond

// errAlive is a server that turns this proxy away, as for a wrong password or too many clients.
var errAlive = errors.New("it refuses to say")

func isRefusal(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }

// probe sends the primary's report at every interval, and every failure to get one.
func (w *warden) probe(ctx context.Context, reports chan<- failover.Report) {
	send := func(report failover.Report) {
		select {
		case reports <- report:
		case <-ctx.Done():
		}
	}
	for pause := reprobeDelay; ctx.Err() == nil; pause = min(2*pause, w.interval) {
		err := w.probeUntilFailure(ctx, func(report failover.Report) {
			pause = reprobeDelay
			send(report)
		})
		if resp.IsRefusal(err) && resp.ErrorCode(err) != "BUSY" {
			err = fmt.Errorf("%w: %w", errAlive, err)
		}
		send(failover.Report{Problem: err})
		sleep(ctx, pause)
	}
}

func (w *warden) probeUntilFailure(ctx context.Context, send func(failover.Report)) error {
	timeout := w.settings().Failover.DownAfter
	dialing, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client, err := w.connect(dialing, conf.Address{Network: conf.TCP, Addr: w.primary.Address}, fence.ClientName(w.plane.id))
	if err != nil {
		return err
	}
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	for {
		_ = client.SetDeadline(time.Now().Add(timeout)) // The read reports a closed connection.
		report, err := readReport(client)
		if err != nil {
			return err
		}
		send(report)
		// Waiting in a read shows the end of the process at once.
		_ = client.SetDeadline(time.Now().Add(w.interval))
		if _, err := client.Receive(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("the connection has ended: %w", err)
		}
	}
}

// sighting is how far a primary was when this proxy last found it healthy.
type sighting struct {
	at      time.Time
	history string
	offset  int64
}

func (p *Pool) sight(shard string, report failover.Report) {
	p.counting.Lock()
	defer p.counting.Unlock()
	p.sightings[shard] = sighting{time.Now(), report.History, report.Offset}
}

func (p *Pool) lastSighting(shard string) sighting {
	p.counting.Lock()
	defer p.counting.Unlock()
	return p.sightings[shard]
}
