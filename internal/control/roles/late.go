package roles

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"keyway/internal/base/parallel"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
)

const (
	// maxLateReports wait to be read. A loop repeats its report for as long as it holds, so more can be dropped.
	maxLateReports = 256
	// lateGrace lets the replicas catch up with a primary, or a proxy, that has just been frozen.
	lateGrace = 40 * time.Millisecond
	// lateReportWait is several times what passes between a loop's reports.
	lateReportWait = 200 * time.Millisecond
)

// NoteLate says that this proxy's writes wait for a replica. It does not block.
func (d *Driver) NoteLate(replica state.Server) {
	select {
	case d.late <- replica:
	default:
	}
}

// DropLate takes the replicas that [Driver.NoteLate] names out of their in-sync sets, until ctx ends.
func (d *Driver) DropLate(ctx context.Context) {
	var dropping sync.WaitGroup
	defer dropping.Wait()
	reports, done := map[state.Server]chan struct{}{}, make(chan state.Server)
	for {
		select {
		case <-ctx.Done():
			return
		case replica := <-done:
			delete(reports, replica)
		case replica := <-d.late:
			if again, known := reports[replica]; known {
				select {
				case again <- struct{}{}:
				default:
				}
				continue
			}
			again := make(chan struct{})
			reports[replica] = again
			dropping.Go(func() {
				d.dropLate(ctx, replica, again)
				select {
				case done <- replica:
				case <-ctx.Done():
				}
			})
		}
	}
}

// dropLate also keeps the replica from joining again until this proxy hears from it. The
// others may reach it all along, and this one's writes would stall after each join.
func (d *Driver) dropLate(ctx context.Context, replica state.Server, again <-chan struct{}) {
	defer d.announceMissed(replica, false)
	err := d.takeOut(ctx, replica.Name, replica.Address, "has kept writes waiting", func() bool {
		parallel.Sleep(ctx, lateGrace)
		select {
		case <-again:
			d.announceMissed(replica, true)
			return true
		case <-time.After(lateReportWait):
			return false
		}
	})
	if err != nil && !errors.Is(err, failover.ErrOvertaken) && ctx.Err() == nil {
		d.pool.Logger.Error("writes fail, since a replica cannot be taken out of the in-sync set", "shard", replica.Name, "replica", replica.Address, "error", err)
		parallel.Sleep(ctx, d.pool.Settings().Failover.DownAfter)
	}
	for ; ctx.Err() == nil; parallel.Sleep(ctx, d.pool.Settings().Failover.DownAfter/probesUntilDown) {
		survey := unsurveyed(d.view().Record, replica.Name)
		place := survey.Index(replica.Address)
		if place < 0 || survey.Replicas[place].Sync != state.OutOfSync || d.sendCheckpoint(ctx, survey, replica.Address) == nil {
			return
		}
	}
}

func (d *Driver) announceMissed(replica state.Server, missed bool) {
	d.pool.State.Announce(func(self *state.Member) {
		self.Missed = slices.DeleteFunc(slices.Clone(self.Missed), func(other state.Server) bool { return other == replica })
		if missed {
			self.Missed = append(self.Missed, replica)
		}
	})
}
