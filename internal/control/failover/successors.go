package failover

import (
	"keyway/conf"
	"keyway/internal/control/state"
)

// LaggingSuccessor returns a replica that could take over although it lacks some of what a report of the primary
// has, or -1. Such a replica need not be linked: none is, for a moment, after its primary has restarted.
func (s Survey) LaggingSuccessor(ack conf.WriteAck, mark Report) int {
	for i, report := range s.Reports {
		if s.couldTakeOver(ack, i) && report.Reach(mark.History) < mark.Offset {
			return i
		}
	}
	return -1
}

func (s Survey) couldTakeOver(ack conf.WriteAck, i int) bool {
	replica, report := s.Replicas[i], s.Reports[i]
	if ack.Mode == conf.AckInSync { // A place in the set ends with its process.
		return replica.Sync != state.OutOfSync && !s.Void(i) && !report.Gone()
	}
	// Without a set, nothing would end the wait for one that is away or is being copied.
	return replica.State == state.Attached && report.Answered() && report.Priority > 0 && !report.Syncing && !report.Loading
}
